"""Finds a Whisper model, and keeps CTranslate2's form of it so that it is converted only once."""

import fcntl
import hashlib
import json
import logging
import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from tts_engine.hub import MissingFile, ModelSource, first_line, read_json, reading
from tts_engine.interface import ModelError

logger = logging.getLogger(__name__)

_SIZE = re.compile(r"(tiny|base|small|medium)(\.en)?|large(-v\d(-turbo)?)?")
# Raised whenever the same checkpoint would be converted differently.
_CONVERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    """A model as transformers saves it."""

    config: Path
    tokenizer: Path
    weights: list[Path]

    def converted(self) -> Path:
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        folder = cache / "sayline" / "whisper" / self._fingerprint()
        try:
            if not folder.is_dir():
                self._convert_into(folder)
        except OSError as error:
            raise ModelError(
                f"Could not write the converted Whisper to {folder.parent} ({first_line(error)}). "
                "Make room there, or set XDG_CACHE_HOME."
            ) from error
        return folder

    def _convert_into(self, folder: Path) -> None:
        from stt_engine.conversion import convert

        folder.parent.mkdir(parents=True, exist_ok=True)
        with folder.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if folder.is_dir():
                return  # another process was first
            logger.info("Converting Whisper for CTranslate2, which is done once")
            partial = folder.with_suffix(".partial")
            partial.mkdir(exist_ok=True)  # a process that was killed leaves it behind
            try:
                convert(self.config, self.tokenizer, self.weights, partial)
                for file in partial.iterdir():
                    with file.open("rb") as written:
                        os.fsync(written.fileno())
                partial.rename(folder)
            finally:
                shutil.rmtree(partial, ignore_errors=True)

    def _fingerprint(self) -> str:
        files = [file.resolve() for file in (self.config, self.tokenizer, *self.weights)]
        marks = [(str(file), file.stat().st_size, file.stat().st_mtime_ns) for file in files]
        return hashlib.sha256(json.dumps([_CONVERSION, marks]).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class ReadyModel:
    """A model that was published in CTranslate2's form."""

    folder: Path

    def converted(self) -> Path:
        return self.folder


def find_model(name: str, *, download: bool = True) -> Checkpoint | ReadyModel:
    """By a size such as `base`, a Hugging Face id or a folder. Downloads what is missing."""
    if _SIZE.fullmatch(name) and not Path(name).is_dir():
        name = f"openai/whisper-{name}"
    source = ModelSource(name, download)
    config = source.file("config.json")
    fields = read_json(config)
    if "suppress_ids" in fields:
        _either(source, "vocabulary.json", "vocabulary.txt")
        return ReadyModel(source.file("model.bin").parent)
    if fields.get("model_type") != "whisper":
        raise ModelError(f"{name} is not a Whisper model. Give one such as openai/whisper-base.")
    return Checkpoint(config, source.file("tokenizer.json"), _weights(source))


def read_vocabulary(folder: Path) -> list[str]:
    """The tokens of a converted model. Early converters wrote one to a line."""
    path = _either(ModelSource(str(folder)), "vocabulary.json", "vocabulary.txt")
    with reading(path):
        text = path.read_text(encoding="utf-8")
        return list(json.loads(text)) if path.suffix == ".json" else text.split("\n")


def _weights(source: ModelSource) -> list[Path]:
    path = _either(source, "model.safetensors", "model.safetensors.index.json")
    if path.suffix != ".json":
        return [path]
    with reading(path):
        shards = sorted(set(read_json(path)["weight_map"].values()))
    return [source.file(shard) for shard in shards]


def _either(source: ModelSource, usual: str, other: str) -> Path:
    if found := source.cached(usual) or source.cached(other):
        return found
    try:
        return source.file(usual)
    except MissingFile as missing:
        try:
            return source.file(other)
        except MissingFile:
            raise missing from None
