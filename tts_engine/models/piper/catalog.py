"""Finds Piper voices by name, file or folder."""

import re
from dataclasses import dataclass
from pathlib import Path

from sayline_core.errors import ModelError
from sayline_core.hub import MissingFile, ModelSource

_REPOSITORY = "rhasspy/piper-voices"
_NAME = re.compile(r"(?P<locale>(?P<language>[a-z]{2,3})_[A-Z]{2})-(?P<name>\w+)-(?P<quality>\w+)")


@dataclass(frozen=True)
class VoiceFiles:
    model: Path
    config: Path

    @property
    def name(self) -> str:
        return self.model.stem


def names_piper_voices(model: str) -> bool:
    return all(_NAME.fullmatch(item) or _model_files(item) for item in _items(model))


def find_voices(model: str, *, download: bool = True) -> list[VoiceFiles]:
    """`model` lists, with commas between them, published names, .onnx files or folders of them."""
    voices = []
    for item in _items(model):
        if files := _model_files(item):
            voices += [_fetch(ModelSource(str(path.parent)), path.name) for path in files]
        elif name := _NAME.fullmatch(item):
            folder = name.expand(r"\g<language>/\g<locale>/\g<name>/\g<quality>")
            try:
                voices.append(_fetch(ModelSource(_REPOSITORY, download), f"{folder}/{item}.onnx"))
            except MissingFile as error:
                raise _unknown(item) from error
        else:
            raise _unknown(item)
    return voices


def _items(model: str) -> list[str]:
    return [item.strip() for item in model.split(",")]


def _model_files(item: str) -> list[Path]:
    path = Path(item).expanduser().absolute()
    if path.is_dir():
        return sorted(path.glob("*.onnx"))
    return [path] if path.suffix == ".onnx" and path.is_file() else []


def _fetch(source: ModelSource, filename: str) -> VoiceFiles:
    config = source.file(f"{filename}.json")
    return VoiceFiles(source.file(filename), config)


def _unknown(item: str) -> ModelError:
    return ModelError(
        f"{item!r} is not a Piper voice. Give an .onnx file, a folder of them, or a name such as "
        f"en_US-ljspeech-medium from https://huggingface.co/{_REPOSITORY}."
    )
