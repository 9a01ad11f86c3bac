"""Finds the local chat model's files."""

from dataclasses import dataclass
from pathlib import Path

from sayline_core.errors import ModelError
from sayline_core.hub import ModelSource, read_json
from sayline_core.models.cache import converted, weight_files

SIZES = ("135M", "360M", "1.7B")
DEFAULT_SIZE = "360M"

# Raised whenever the same checkpoint would be converted differently.
_CONVERSION = 2
# The files of a converted checkpoint.
GRAPH, EMBEDDINGS = "llama.onnx", "embeddings.npy"


@dataclass(frozen=True)
class Checkpoint:
    """A Llama as transformers saves it."""

    config: Path
    tokenizer: Path
    tokenizer_config: Path
    # None if it is a field of `tokenizer_config`.
    chat_template: Path | None
    weights: list[Path]

    def converted(self) -> Path:
        def fill(folder: Path) -> None:
            from chat_engine.local.conversion import convert

            convert(self.config, self.weights, folder)

        return converted("Llama", _CONVERSION, [self.config, *self.weights], fill)


def full_name(name: str) -> str:
    if name.upper() in SIZES and not Path(name).is_dir():
        return f"HuggingFaceTB/SmolLM2-{name.upper()}-Instruct"
    return name


def find_model(name: str, *, download: bool = True) -> Checkpoint:
    """By a size of SmolLM2, a Hugging Face id or a folder. Downloads what is missing."""
    name = full_name(name)
    if "/" not in name and not Path(name).is_dir():
        raise ModelError(
            f"--llm-model {name} needs --llm-url. A local model is a size ({', '.join(SIZES)}), "
            "a Hugging Face id or a folder."
        )
    source = ModelSource(name, download)
    config = source.file("config.json")
    fields = read_json(config)
    biased = fields.get("attention_bias") or fields.get("mlp_bias")
    if fields.get("model_type") != "llama" or biased or fields.get("quantization_config"):
        raise ModelError(f"{name} is not a plain Llama. Run it in a chat server, with --llm-url.")
    tokenizer_config = source.file("tokenizer_config.json")
    inline = read_json(tokenizer_config).get("chat_template")
    template = None if isinstance(inline, str) else source.file("chat_template.jinja")
    tokenizer = source.file("tokenizer.json")
    return Checkpoint(config, tokenizer, tokenizer_config, template, weight_files(source))
