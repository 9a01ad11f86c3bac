"""Chooses a speech engine. Nothing heavy is imported until it is needed."""

import logging
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from pathlib import Path

from sayline.app.auto_engine import orpheus_or_piper
from sayline.preflight.cards import VISIBLE
from sayline.preflight.checks import Preflight, Workload
from sayline.settings.options import (
    ENGINE_OPTIONS,
    REMOTE_RUNNERS,
    UPSTREAM_ENGINES,
    EngineSettings,
    Settings,
    UsageError,
)
from sayline_core.errors import ModelError
from sayline_core.fallbacks import Fallbacks
from sayline_core.hub import ModelSource
from tts_engine.engine.backend import Backend
from tts_engine.models import higgs
from tts_engine.models.orpheus.family import MAYA1, Family, orpheus_for
from tts_engine.models.piper.catalog import find_voices, names_piper_voices
from tts_engine.models.qwen3 import loader as qwen3

logger = logging.getLogger(__name__)

SNAC_MODEL = "hubertsiuzdak/snac_24khz"
PIPER_VOICES = "en_US-ljspeech-medium,en_US-john-medium"
ORPHEUS_PACKAGES = ("torch", "snac", "safetensors", "tokenizers")


@dataclass(frozen=True)
class EngineSpec(EngineSettings):
    """All that a worker needs to be told."""

    random_weights: bool = False

    @classmethod
    def of(cls, settings: EngineSettings, *, random_weights: bool = False) -> "EngineSpec":
        options = {name: getattr(settings, name) for name in ENGINE_OPTIONS}
        spec = cls(**options, random_weights=random_weights)
        if problem := spec._conflict():
            raise UsageError(problem)
        return spec

    @classmethod
    def extras(cls, settings: Settings) -> dict[str, "EngineSpec"]:
        """By name. They share no option with the main engine."""
        specs = {}
        for given in settings.extra_engine:
            options = dict(given)
            name = options.pop("name")
            if name in specs or name == settings.engine:
                raise UsageError(f"Two engines are called {name}. Give the extra one a `name`.")
            try:
                specs[name] = cls.of(EngineSettings(**options))
            except UsageError as error:
                raise UsageError(f"The extra engine {name}: {error}") from None
        return specs

    @property
    def named(self) -> str | None:
        """The engine that the options name or imply. None leaves it to the machine."""
        if self.engine != "auto":
            return self.engine
        if self._names_piper:
            return "piper"
        if self.model and "maya1" in Path(self.model).name.lower():
            return "maya1"
        asked = self.model or self.codec or self.language or self.random_weights
        return "orpheus" if asked or self.runner != "torch" else None

    def choose(self) -> str:
        """The engine that is tried first. Unless one is `named`, this blocks for the preflight."""
        return self.named or ("piper" if self._obstacle() else "orpheus")

    @property
    def workload(self) -> Workload:
        """What the preflight checks for Orpheus or Maya1."""
        return Workload(
            None if self.random_weights else self.sources()[0].name,
            published=not self.model,
            optional=not self.named,
            runner="remote" if self.runner in REMOTE_RUNNERS else self.runner,
            precision=self.precision,
            max_bytes=self.max_bytes,
        )

    @property
    def writes_snac(self) -> bool:
        return self.choose() in ("orpheus", "maya1")

    @property
    def family(self) -> Family:
        return MAYA1 if self.named == "maya1" else orpheus_for(self.language, self.model)

    @property
    def max_bytes(self) -> int | None:
        return int(self.max_memory * 1e9) if self.max_memory else None

    def sources(self, *, download: bool = True) -> tuple[ModelSource, ModelSource]:
        """The LLM's and the codec's."""
        return (
            ModelSource(self.model or self.family.default_model, download),
            ModelSource(self.codec or SNAC_MODEL, download),
        )

    def fetch(self, *, download: bool) -> str:
        """Make sure that the model's files are here, and name the model."""
        match self.choose():
            case "piper":
                voices = find_voices(self.model or PIPER_VOICES, download=download)
                return ", ".join(voice.name for voice in voices)
            case "higgs":
                require_packages("Higgs", "higgs", higgs.PACKAGES)
                from tts_engine.models.higgs.loader import fetch as fetch_higgs

                return fetch_higgs(*self._higgs_sources(download=download))
            case "qwen3":
                return qwen3.fetch(self.model or qwen3.DEFAULT_MODEL, download=download)
            case "orpheus" | "maya1":
                require_orpheus_packages()
                from sayline.app.codec_llm import fetch

                return " with ".join(source.name for source in fetch(self, download=download))
        return "it is on the server at --engine-url; --speak tries it"

    def load(self, fallbacks: Fallbacks | None = None) -> Backend:
        fallbacks = fallbacks or Fallbacks()
        if self.named:
            backend = self._load(fallbacks)
            if not backend.real_time:
                logger.warning("%s.", backend.fallbacks[-1])
        else:
            backend = orpheus_or_piper(
                self._obstacle,
                lambda: replace(self, engine="orpheus")._load_codec_llm(fallbacks, needs_gpu=True),
                lambda: replace(self, engine="piper")._load(fallbacks),
                fallbacks,
            )
        if self.admission == "seats":
            backend.headroom = None
        return backend

    def _load(self, fallbacks: Fallbacks) -> Backend:
        match self.named:
            case "piper":
                from tts_engine.models.piper.backend import PiperBackend

                return PiperBackend(find_voices(self.model or PIPER_VOICES), self.max_streams)
            case "higgs":
                require_packages("Higgs", "higgs", higgs.PACKAGES)
                from tts_engine.models.higgs.loader import load as load_higgs

                return load_higgs(*self._higgs_sources(), self.max_streams, self.max_bytes)
            case "qwen3":
                return qwen3.load(self.model or qwen3.DEFAULT_MODEL, self.max_streams)
            case "orpheus" | "maya1":
                return self._load_codec_llm(fallbacks, needs_gpu=self._pass_preflight())
        from tts_engine.models.upstream.loader import connect

        assert self.engine_url
        voices = {name: fields for each in self.engine_voices for name, fields in each.items()}
        return connect(
            self.engine,
            self.engine_url,
            key=self.engine_key,
            model=self.model,
            voices=voices,
            slots=self.max_streams,
        )

    def _obstacle(self) -> str | None:
        """Why `auto` does not try Orpheus."""
        if problem := Preflight(self.workload).first_problem():
            return problem.text
        if missing := missing_orpheus_packages():
            return f"It needs {', '.join(missing)}. Install Sayline with its extra [orpheus]."
        return None

    def _pass_preflight(self) -> bool:
        """Raises `ModelError` at the first problem. Returns whether the model needs a GPU."""
        preflight, warnings = Preflight(self.workload), []
        for finding in preflight.findings():
            if finding.verdict == "problem":
                raise ModelError(finding.refusal(self.family.name))
            if finding.verdict == "warning":
                warnings.append(finding.text)
        for warning in warnings:
            logger.warning("%s", warning)
        if preflight.torch_lacks_kernels:  # whatever has got this far can run on the CPU
            os.environ[VISIBLE] = ""
        return preflight.needs_gpu

    def _load_codec_llm(self, fallbacks: Fallbacks, *, needs_gpu: bool) -> Backend:
        require_orpheus_packages()
        import torch

        if needs_gpu and not torch.cuda.is_available():
            raise ModelError(
                f"The driver offers a GPU, but torch {torch.__version__} cannot use it. "
                "Install torch again."
            )
        from sayline.app.codec_llm import load

        return load(self, fallbacks)

    def _higgs_sources(self, *, download: bool = True) -> tuple[ModelSource, ModelSource]:
        return (
            ModelSource(self.model or higgs.DEFAULT_MODEL, download),
            ModelSource(self.codec or higgs.DEFAULT_CODEC, download),
        )

    @property
    def _names_piper(self) -> bool:
        by_model = self.engine == "auto" and self.model and names_piper_voices(self.model)
        return bool(self.engine == "piper" or by_model)

    def _conflict(self) -> str | None:
        remote = self.runner in REMOTE_RUNNERS
        if remote and not self.runner_url:
            return f"--runner {self.runner} needs --runner-url."
        if self.runner_url and not remote:
            return f"--runner-url needs one of --runner {', '.join(REMOTE_RUNNERS)}."
        if self._names_piper and self.runner != "torch":
            return "Piper has no LLM to run: leave out --runner."
        if self.engine in UPSTREAM_ENGINES and not self.engine_url:
            return f"--engine {self.engine} needs --engine-url."
        if self.engine not in UPSTREAM_ENGINES and (
            self.engine_url or self.engine_key or self.engine_voices
        ):
            kinds = ", ".join(UPSTREAM_ENGINES)
            return f"--engine-url, --engine-key and --engine-voices need one of --engine {kinds}."
        if self.runner != "torch" and not self.writes_snac:
            return "--runner is for Orpheus and Maya1: leave it out."
        if self.language and self.named != "orpheus":
            return "--language is for Orpheus. Other engines speak the language of their --model."
        if self.random_weights and (
            not self.writes_snac or self.model or self.codec or self.runner != "torch"
        ):
            return "--random-weights stands in for Orpheus: give no other engine, model or runner."
        if self.worker_python and not shutil.which(self.worker_python):
            return f"--worker-python {self.worker_python} is not a program that can be run."
        return None


def missing_orpheus_packages() -> list[str]:
    return [name for name in ORPHEUS_PACKAGES if not find_spec(name)]


def require_orpheus_packages() -> None:
    require_packages("Orpheus", "orpheus", ORPHEUS_PACKAGES)


def require_packages(engine: str, extra: str, packages: Sequence[str]) -> None:
    if missing := [name for name in packages if not find_spec(name)]:
        raise ModelError(
            f"{engine} needs {', '.join(missing)}. Install Sayline with its extra [{extra}], "
            "or use --engine piper."
        )
