"""The speech engines that `--engine` can name.

To add one, write a module with the two functions of `EngineModule`, and give it a line in
`ENGINES`. run.py reads this file before it has installed anything, so only the standard library
may be imported here.
"""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Protocol, cast

if TYPE_CHECKING:
    from sayline.app.engine_spec import EngineSpec
    from sayline_core.fallbacks import Fallbacks
    from tts_engine.engine.backend import Backend


class EngineModule(Protocol):
    def fetch(self, spec: "EngineSpec", *, download: bool) -> str:
        """Make sure that the model's files are here, and name the model. Raises `ModelError`."""

    def load(self, spec: "EngineSpec", fallbacks: "Fallbacks") -> "Backend":
        """Load the model, in the worker process. Raises `ModelError`."""


@dataclass(frozen=True)
class EngineEntry:
    # The name of a module in this folder.
    module: str
    # The extra of pyproject.toml that run.py installs for the engine.
    extra: str | None = None

    def import_module(self) -> EngineModule:
        return cast(EngineModule, import_module(f"{__package__}.{self.module}"))


ENGINES = {
    "orpheus": EngineEntry("orpheus", extra="orpheus"),
    "maya1": EngineEntry("orpheus", extra="orpheus"),
    "piper": EngineEntry("piper"),
    "higgs": EngineEntry("higgs", extra="higgs"),
    "qwen3": EngineEntry("qwen3"),  # its extra needs an environment of its own
    "openai": EngineEntry("upstream"),
    "gpt-sovits": EngineEntry("upstream"),
    "maya3": EngineEntry("upstream"),
}
# The LLMs that write SNAC codes. They share the preflight and the runners.
SNAC_ENGINES = tuple(name for name, entry in ENGINES.items() if entry.module == "orpheus")
# The speech servers that are reached at `--engine-url`.
UPSTREAM_ENGINES = tuple(name for name, entry in ENGINES.items() if entry.module == "upstream")
