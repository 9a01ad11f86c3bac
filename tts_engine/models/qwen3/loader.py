"""From `--model` to a warm back end. Importing this does not import torch."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

from sayline_core.errors import ModelError
from sayline_core.hub import ModelSource, first_line
from tts_engine.engine.backend import Backend

DEFAULT_MODEL = "Qwen/Qwen3-TTS-12Hz-0.6B-Base"
PACKAGES = ("torch", "faster_qwen3_tts", "qwen_tts")
# Exact, because model.py relies on parts that the package does not document.
RELEASE = "0.5.4"

_FILES = (
    "generation_config.json",
    "preprocessor_config.json",
    "tokenizer_config.json",
    "vocab.json",
    "merges.txt",
    "model.safetensors",
    "speech_tokenizer/config.json",
    "speech_tokenizer/preprocessor_config.json",
    "speech_tokenizer/model.safetensors",
)
_INSTALL = (
    "Install Sayline with its extra [qwen3] in a new environment, and give that one's Python as "
    "--worker-python."
)


def missing_packages() -> list[str]:
    return [name for name in PACKAGES if not find_spec(name)]


def fetch(model: str, *, download: bool) -> str:
    """Make sure that the model's files are here, and name the model."""
    _find_folder(ModelSource(model, download))
    return model


def load(model: str, slots: int | None) -> Backend:
    _check_environment()  # before gigabytes are downloaded
    folder = _find_folder(ModelSource(model))
    from tts_engine.models.qwen3.backend import Qwen3Backend
    from tts_engine.models.qwen3.model import Model

    try:
        return Qwen3Backend(Model(folder), slots)
    except AttributeError as error:  # as from transformers 5.17 on, which the package allows
        raise _broken_environment(error) from error
    except Exception as error:  # of any kind, from the package, transformers or CUDA
        raise ModelError(
            f"Qwen3-TTS could not start with {model} ({first_line(error)}). Check that its files "
            "are whole, and that the GPU has memory to spare."
        ) from error


def _check_environment() -> None:
    if missing := missing_packages():
        raise ModelError(f"Qwen3-TTS needs {', '.join(missing)}. {_INSTALL}")
    try:
        torch, package, _ = map(import_module, PACKAGES)
    except Exception as error:  # such as a torchaudio that was built for another torch
        raise _broken_environment(error) from error
    if package.__version__ != RELEASE:
        raise ModelError(
            f"Qwen3-TTS needs faster-qwen3-tts {RELEASE}, not {package.__version__}. {_INSTALL}"
        )
    if not torch.cuda.is_available():
        raise ModelError(
            "Qwen3-TTS needs an NVIDIA GPU, and torch finds none. Check the driver and that torch "
            "is a CUDA build, or use --engine piper."
        )


def _broken_environment(error: Exception) -> ModelError:
    return ModelError(f"Qwen3-TTS's packages do not go together ({first_line(error)}). {_INSTALL}")


def _find_folder(source: ModelSource) -> Path:
    """The package is given a folder, since with an id it would ask the hub at every start."""
    config = source.json("config.json")
    if config.get("model_type") != "qwen3_tts":
        raise ModelError(f"{source.name} is not a Qwen3-TTS model. Try {DEFAULT_MODEL}.")
    if config.get("tts_model_type") != "base":
        raise ModelError(
            f"{source.name} cannot clone a voice. Give a Base model, such as {DEFAULT_MODEL}."
        )
    for name in _FILES:
        source.file(name)
    return source.file("config.json").parent
