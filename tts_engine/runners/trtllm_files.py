"""The files that TensorRT-LLM loads: a Hugging Face checkpoint, FP8 or not, or a built engine."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from sayline_core.hub import MissingFile, ModelSource, read_json, reading
from sayline_core.models.cache import weight_files

_MODELOPT_CONFIG = "hf_quant_config.json"


@dataclass(frozen=True)
class Checkpoint:
    config: dict[str, Any]
    files: list[Path]
    precision: str
    weight_bytes: int  # once loaded
    token_bytes: int  # of cache

    @contextmanager
    def in_bfloat16(self) -> Iterator[Path]:
        """A folder of links to the files, whose config.json asks for bfloat16.

        The PyTorch back end builds its layers in the type named there, and Orpheus names float32.
        """
        with TemporaryDirectory(prefix="sayline-") as name:
            folder = Path(name)
            for file in self.files:
                (folder / file.name).symlink_to(file.absolute())
            config = self.config | {"torch_dtype": "bfloat16", "dtype": "bfloat16"}
            (folder / "config.json").write_text(json.dumps(config))
            yield folder


@dataclass(frozen=True)
class BuiltEngine:
    folder: Path
    context: int
    precision: str
    weight_bytes: int
    token_bytes: int


def find_files(model: ModelSource) -> Checkpoint | BuiltEngine:
    """Downloads what is needed and missing."""
    path = model.file("config.json")
    config = read_json(path)
    with reading(path):
        return _engine(model, config) if "build_config" in config else _checkpoint(model, config)


def _engine(model: ModelSource, config: dict[str, Any]) -> BuiltEngine:
    llama = config["pretrained_config"]
    ranks = [model.file(f"rank{rank}.engine") for rank in range(llama["mapping"]["world_size"])]
    precision = llama["quantization"]["quant_algo"] or llama["dtype"]
    return BuiltEngine(
        ranks[0].parent,
        context=config["build_config"]["max_seq_len"],
        precision="bf16" if precision == "bfloat16" else precision.lower(),
        weight_bytes=ranks[0].stat().st_size,
        token_bytes=_token_bytes(llama, llama["head_size"]),
    )


def _checkpoint(model: ModelSource, config: dict[str, Any]) -> Checkpoint:
    files = weight_files(model)
    tensors = [tensor for file in files for tensor in _tensors(file)]
    # Judged by the weights, as asking the hub for a file that is not there needs the network.
    is_fp8 = any(dtype == "F8_E4M3" for dtype, _ in tensors)
    if is_fp8:
        with suppress(MissingFile):  # other quantisers describe their work in config.json
            files = [*files, model.file(_MODELOPT_CONFIG)]
    head_dim = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
    return Checkpoint(
        config,
        files,
        precision="fp8" if is_fp8 else "bf16",
        weight_bytes=sum(size // 2 if dtype == "F32" else size for dtype, size in tensors),
        token_bytes=_token_bytes(config, head_dim),
    )


def _tensors(path: Path) -> list[tuple[str, int]]:
    """The type and the bytes of each tensor in a safetensors file, from its header."""
    with reading(path), path.open("rb") as file:
        length = min(int.from_bytes(file.read(8), "little"), path.stat().st_size)
        header = json.loads(file.read(length))
        header.pop("__metadata__", None)
        return [(t["dtype"], t["data_offsets"][1] - t["data_offsets"][0]) for t in header.values()]


def _token_bytes(llama: dict[str, Any], head_dim: int) -> int:
    """A key and a value for each head of each layer, in 16 bits."""
    heads = llama.get("num_key_value_heads") or llama["num_attention_heads"]
    return int(2 * 2 * llama["num_hidden_layers"] * heads * head_dim)
