"""Chooses a speech engine and loads it. Nothing heavy is imported until it is needed."""

import logging
import shutil
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from sayline.settings import Settings
from tts_engine.backend import Backend, spare_cores
from tts_engine.hub import ModelSource
from tts_engine.interface import ModelError
from tts_engine.piper.catalog import find_voices, names_piper_voices

logger = logging.getLogger(__name__)

ORPHEUS_MODEL = "canopylabs/orpheus-3b-0.1-ft"
SNAC_MODEL = "hubertsiuzdak/snac_24khz"
PIPER_VOICES = "en_US-ljspeech-medium,en_US-john-medium"
ORPHEUS_PACKAGES = ("torch", "snac", "safetensors", "tokenizers")


@dataclass(frozen=True)
class EngineSpec:
    """All that a worker needs to be told."""

    engine: str
    model: str | None
    codec: str | None
    max_streams: int | None
    random_weights: bool = False

    @classmethod
    def of(cls, settings: Settings) -> "EngineSpec":
        return cls(settings.engine, settings.model, settings.codec, settings.max_streams)

    def choose(self) -> str:
        """`auto` goes by the model, if one is named, and else by whether there is a GPU to use."""
        if self.engine != "auto":
            return self.engine
        if self.model and names_piper_voices(self.model):
            return "piper"
        if self.model or self.codec or self.random_weights or cuda_gpu():
            return "orpheus"
        if has_nvidia_driver():
            logger.warning("There is an NVIDIA driver, but no GPU for torch: see `sayline doctor`")
        return "piper"

    def orpheus_sources(self, *, download: bool = True) -> tuple[ModelSource, ModelSource]:
        return (
            ModelSource(self.model or ORPHEUS_MODEL, download),
            ModelSource(self.codec or SNAC_MODEL, download),
        )

    def fetch(self, *, download: bool) -> str:
        """Make sure that the model's files are here, and name the model."""
        if self.choose() == "piper":
            voices = find_voices(self.model or PIPER_VOICES, download=download)
            return ", ".join(voice.name for voice in voices)
        require_orpheus_packages()
        from tts_engine.orpheus.loader import fetch_orpheus

        model, codec = self.orpheus_sources(download=download)
        fetch_orpheus(model, codec)
        return f"{model.name} with {codec.name}"

    def load(self) -> Backend:
        if self.choose() == "piper":
            from tts_engine.piper.backend import PiperBackend

            return PiperBackend(find_voices(self.model or PIPER_VOICES), self.max_streams)
        require_orpheus_packages()
        import torch

        from tts_engine.orpheus.loader import Placement, load_orpheus, random_orpheus

        # torch's threads slow to a crawl when one has to share its core.
        torch.set_num_threads(min(torch.get_num_threads(), spare_cores()))
        if self.random_weights:
            return random_orpheus(self.max_streams, Placement.best())
        return load_orpheus(*self.orpheus_sources(), self.max_streams, Placement.best())


def has_nvidia_driver() -> bool:
    return bool(shutil.which("nvidia-smi")) or Path("/dev/nvidiactl").exists()


def missing_orpheus_packages() -> list[str]:
    return [name for name in ORPHEUS_PACKAGES if not find_spec(name)]


def require_orpheus_packages() -> None:
    if missing := missing_orpheus_packages():
        raise ModelError(
            f"Orpheus needs {', '.join(missing)}. Install Sayline with its extra [orpheus], "
            "or use --engine piper."
        )


def cuda_gpu() -> str | None:
    """The GPU that Orpheus would run on. torch is not imported where there cannot be one."""
    if not has_nvidia_driver() or missing_orpheus_packages():
        return None
    import torch

    if not torch.cuda.is_available():
        return None
    card = torch.cuda.get_device_properties(0)
    return f"{card.name}, {card.total_memory / 2**30:.0f} GiB"
