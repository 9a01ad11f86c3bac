"""Finds a Whisper model's files."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sayline_core.errors import ModelError
from sayline_core.hub import MissingFile, ModelSource, read_json, reading
from sayline_core.models.cache import converted, either, weight_files

DEFAULT_SIZE = "base"

_SIZE = re.compile(r"(tiny|base|small|medium)(\.en)?|large(-v\d(-turbo)?)?")
# Raised whenever the same checkpoint would be converted differently.
_CONVERSION = 2


@dataclass(frozen=True)
class Checkpoint:
    """A model as transformers saves it."""

    config: Path
    tokenizer: Path
    weights: list[Path]

    def converted(self) -> Path:
        def fill(folder: Path) -> None:
            from stt_engine.conversion import convert

            convert(self.config, self.tokenizer, self.weights, folder)

        return converted("Whisper", _CONVERSION, [self.config, self.tokenizer, *self.weights], fill)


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


def read_vocabulary(folder: Path) -> list[str]:
    """The tokens of a converted model. Systran's published models have one to a line."""
    path = either(ModelSource(str(folder)), "vocabulary.json", "vocabulary.txt")
    with reading(path):
        text = path.read_text(encoding="utf-8")
        return list(json.loads(text)) if path.suffix == ".json" else text.split("\n")
