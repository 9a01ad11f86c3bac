"""How large a model is, and how much of it has yet to be downloaded."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sayline.preflight import hub
from tts_engine.models.orpheus.shapes import ORPHEUS_3B

_INDEX = "model.safetensors.index.json"
_HUB_ID = re.compile(r"\w[\w.-]*/[\w.-]+")
# The size of the tokenizer and of SNAC.
_OTHER_FILES_BYTES = 100_000_000


@dataclass(frozen=True)
class Size:
    # The parameters that are read for each token. Only a few rows of the head are.
    layer_parameters: int
    embedding_parameters: int
    tied: bool
    # The bytes that the checkpoint stores for each parameter.
    stored_bytes: int

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> "Size":
        width, heads = config["hidden_size"], config["num_attention_heads"]
        head_dim = config.get("head_dim") or width // heads
        attention = 2 * (heads + (config.get("num_key_value_heads") or heads)) * head_dim
        layer = width * (attention + 3 * config["intermediate_size"])
        dtype = config.get("dtype") or config.get("torch_dtype") or "float32"
        return cls(
            int(layer) * int(config["num_hidden_layers"]),
            int(width) * int(config["vocab_size"]),
            tied=bool(config.get("tie_word_embeddings")),
            stored_bytes=4 if dtype == "float32" else 2,
        )

    def loaded_bytes(self, bytes_per_weight: int) -> int:
        """The embedding and the head stay in 16 bits."""
        tables = 1 if self.tied else 2
        return self.layer_parameters * bytes_per_weight + 2 * tables * self.embedding_parameters


# Maya1 and the Orpheus of each language have these shapes too.
PUBLISHED_SIZE = Size.of(ORPHEUS_3B)


class Model:
    """A folder or a Hugging Face id. The hub is asked only about files that are not here."""

    def __init__(self, name: str, *, needs_weights: bool) -> None:
        self.name = name
        self._needs_weights = needs_weights
        folder = Path(name).expanduser()
        self._on_hub = not folder.is_dir() and bool(_HUB_ID.fullmatch(name))
        self._folder = hub.snapshot(name) if self._on_hub else folder

    @cached_property
    def needs_download(self) -> bool:
        if not self._on_hub:
            return False
        return not (self._has("tokenizer.json") and (self._has_weights or not self._needs_weights))

    @cached_property
    def size(self) -> Size | None:
        """None if its config.json is missing or is not a Llama's, which the loader will report.

        Raises `hub.NoAccess`.
        """
        config = self._read("config.json")
        if config is None and self.needs_download:
            config = self._config_on_hub
            if config is None:
                return PUBLISHED_SIZE
        try:
            return Size.of(config)
        except (KeyError, TypeError, ValueError, ZeroDivisionError):
            return None

    def download_bytes(self) -> int:
        """Raises `hub.NoAccess`."""
        if not self.needs_download:
            return 0
        _ = self._config_on_hub  # this is refused if the model is gated, whatever is in the cache
        if not self._needs_weights:
            return _OTHER_FILES_BYTES
        missing = self._weight_bytes() - hub.cached_bytes(self.name)
        return max(0, missing) + _OTHER_FILES_BYTES

    def _weight_bytes(self) -> int:
        try:
            index = self._read(_INDEX) or hub.fetch_json(self.name, _INDEX)
            return int(index["metadata"]["total_size"])
        except (KeyError, TypeError, ValueError):
            size = self.size or PUBLISHED_SIZE
            # A head may be stored even if it is tied, as Orpheus's is.
            return size.stored_bytes * (size.layer_parameters + 2 * size.embedding_parameters)

    @cached_property
    def _config_on_hub(self) -> Any:
        return hub.fetch_json(self.name, "config.json")

    @property
    def _has_weights(self) -> bool:
        if self._has("model.safetensors") or self._has("rank0.engine"):  # the latter is TensorRT's
            return True
        try:
            return all(map(self._has, set(self._read(_INDEX)["weight_map"].values())))
        except (AttributeError, KeyError, TypeError):
            return False

    def _has(self, filename: str) -> bool:
        return bool(self._folder and (self._folder / filename).is_file())

    def _read(self, filename: str) -> Any:
        try:
            return json.loads((self._folder / filename).read_bytes()) if self._folder else None
        except (OSError, ValueError):
            return None
