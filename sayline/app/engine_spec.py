"""The checked options of one speech engine. Its module is imported only when it is needed.

run.py uses this class before it has installed anything, so NumPy is not imported with it.
"""

import logging
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from sayline.app.engines.packages import ORPHEUS_PACKAGES, missing_packages
from sayline.app.engines.registry import ENGINES, SNAC_ENGINES, UPSTREAM_ENGINES
from sayline.preflight.checks import Preflight, Workload
from sayline.settings.options import (
    ENGINE_OPTIONS,
    REMOTE_RUNNERS,
    EngineSettings,
    Settings,
    UsageError,
)
from sayline_core.fallbacks import Fallbacks
from sayline_core.hub import ModelSource
from tts_engine.models.piper.catalog import names_piper_voices

if TYPE_CHECKING:
    from tts_engine.engine.backend import Backend
    from tts_engine.models.orpheus.family import Family

logger = logging.getLogger(__name__)

SNAC_MODEL = "hubertsiuzdak/snac_24khz"


@dataclass(frozen=True)
class EngineSpec(EngineSettings):
    """Everything that a worker needs in order to load its engine."""

    random_weights: bool = False

    @classmethod
    def of(cls, settings: EngineSettings, *, random_weights: bool = False) -> "EngineSpec":
        options = {name: getattr(settings, name) for name in ENGINE_OPTIONS}
        spec = cls(**options, random_weights=random_weights)
        if problem := spec._conflict():
            raise UsageError(problem)
        return spec

    @classmethod
    def main(cls, settings: Settings) -> "EngineSpec":
        """Beside workers elsewhere, `auto` is Orpheus: Piper here would mix two sets of voices."""
        spec = cls.of(settings)
        return replace(spec, engine="orpheus") if settings.worker and not spec.named else spec

    @classmethod
    def extras(cls, settings: Settings) -> dict[str, "EngineSpec"]:
        """The extra engines, by name. They inherit no option from the main engine."""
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
        """The engine that the options name or imply, or None if `auto` is to choose."""
        if self.engine != "auto":
            return self.engine
        if self.model and names_piper_voices(self.model):
            return "piper"
        if self.model and "maya1" in Path(self.model).name.lower():
            return "maya1"
        asked = self.model or self.codec or self.language or self.random_weights
        return "orpheus" if asked or self.runner != "torch" else None

    def choose(self) -> str:
        """The engine that is tried first. Unless one is `named`, this blocks for the preflight."""
        return self.named or ("piper" if self.orpheus_obstacle() else "orpheus")

    @property
    def workload(self) -> Workload:
        """What the preflight checks for Orpheus or Maya1."""
        return Workload(
            None if self.random_weights else self._llm,
            published=not self.model,
            optional=not self.named,
            runner="remote" if self.runner in REMOTE_RUNNERS else self.runner,
            precision=self.precision,
            max_bytes=self.max_bytes,
        )

    @property
    def writes_snac(self) -> bool:
        return self.choose() in SNAC_ENGINES

    @property
    def family(self) -> "Family":
        from tts_engine.models.orpheus.family import MAYA1, orpheus_for

        return MAYA1 if self.named == "maya1" else orpheus_for(self.language, self.model)

    @property
    def max_bytes(self) -> int | None:
        return int(self.max_memory * 1e9) if self.max_memory else None

    def sources(self, *, download: bool = True) -> tuple[ModelSource, ModelSource]:
        """Where the files of the LLM and of the codec come from, for Orpheus or Maya1."""
        return (ModelSource(self._llm, download), ModelSource(self.codec or SNAC_MODEL, download))

    def fetch(self, *, download: bool) -> str:
        """Make sure that the model's files are here, and name the model."""
        return ENGINES[self.choose()].import_module().fetch(self, download=download)

    def load(self, fallbacks: Fallbacks | None = None) -> "Backend":
        fallbacks = fallbacks or Fallbacks()
        if name := self.named:
            backend = ENGINES[name].import_module().load(self, fallbacks)
            if not backend.real_time and backend.fallbacks:  # the last of them gives the reason
                logger.warning("%s.", backend.fallbacks[-1])
        else:
            from sayline.app.engines import auto

            backend = auto.load(self, fallbacks)
        if backend.name in SNAC_ENGINES and not self.model:  # a fine-tune may read any script
            backend.monolingual = True
        if self.admission == "seats":
            backend.headroom = None
        return backend

    def orpheus_obstacle(self) -> str | None:
        """The reason why `auto` does not try Orpheus, if there is one. This blocks."""
        if problem := Preflight(self.workload).first_problem():
            return problem.text
        if missing := missing_packages(ORPHEUS_PACKAGES):
            return f"It needs {', '.join(missing)}. Install Sayline with its extra [orpheus]."
        return None

    @property
    def _llm(self) -> str:
        """The model that was given, or else `family.default_model`, which would need NumPy."""
        if self.model:
            return self.model
        if self.named == "maya1":
            return "maya-research/maya1"
        if self.language in (None, "en"):
            return "canopylabs/orpheus-3b-0.1-ft"
        release = "es_it" if self.language in ("es", "it") else self.language
        return f"canopylabs/3b-{release}-ft-research_release"

    def _conflict(self) -> str | None:
        remote = self.runner in REMOTE_RUNNERS
        if remote and not self.runner_url:
            return f"--runner {self.runner} needs --runner-url."
        if self.runner_url and not remote:
            return f"--runner-url needs one of --runner {', '.join(REMOTE_RUNNERS)}."
        if self.named == "piper" and self.runner != "torch":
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
