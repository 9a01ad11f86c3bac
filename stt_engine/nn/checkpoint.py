"""Finds a Whisper model's files."""

import re
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

from sayline_core.errors import ModelError
from sayline_core.hub import MissingFile, ModelSource, read_json
from sayline_core.models.cache import converted, either, weight_files

DEFAULT_SIZE = "base"

_SIZE = re.compile(r"(tiny|base|small|medium)(\.en)?|large(-v\d(-turbo)?)?")
# One is raised past both whenever the same checkpoint would be converted differently.
_CT2_CONVERSION, _ONNX_CONVERSION = 2, 4


@dataclass(frozen=True)
class Checkpoint:
    """A model as transformers saves it."""

    config: Path
    tokenizer: Path
    weights: list[Path]

    def converted(self) -> Path:
        """In CTranslate2's form."""
        return self._converted("ct2_conversion", _CT2_CONVERSION)

    def converted_to_onnx(self) -> Path:
        return self._converted("onnx_conversion", _ONNX_CONVERSION)

    def _converted(self, module: str, version: int) -> Path:
        def fill(folder: Path) -> None:
            from stt_engine.nn.source import Source

            source = Source(self.config, self.tokenizer, self.weights)
            import_module(f"stt_engine.nn.{module}").convert(source, folder)

        return converted("Whisper", version, [self.config, self.tokenizer, *self.weights], fill)


@dataclass(frozen=True)
class ReadyModel:
    """A model that was published in CTranslate2's form."""

    folder: Path
    # Only a prompt needs it.
    tokenizer: Path | None

    def converted(self) -> Path:
        return self.folder


def full_name(name: str) -> str:
    return f"openai/whisper-{name}" if _SIZE.fullmatch(name) and not Path(name).is_dir() else name


def find_model(name: str, *, download: bool = True) -> Checkpoint | ReadyModel:
    """By a size such as `base`, a Hugging Face id or a folder. Downloads what is missing."""
    name = full_name(name)
    source = ModelSource(name, download)
    config = source.file("config.json")
    fields = read_json(config)
    if "suppress_ids" in fields:
        if not source.cached("model.bin"):
            with suppress(MissingFile):
                source.file("tokenizer.json")
        either(source, "vocabulary.json", "vocabulary.txt")
        return ReadyModel(source.file("model.bin").parent, source.cached("tokenizer.json"))
    if fields.get("model_type") != "whisper":
        raise ModelError(f"{name} is not a Whisper model. Give one such as openai/whisper-base.")
    return Checkpoint(config, source.file("tokenizer.json"), weight_files(source))
