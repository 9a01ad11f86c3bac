"""An engine is one module, and one line in the registry."""

import inspect
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from sayline.app.engines.registry import ENGINES

ROOT = Path(__file__).parents[3]
NEW_ENGINE = """
import sys, types
from pathlib import Path
from sayline.app.engines.registry import ENGINES, EngineEntry

ENGINES["tones"] = EngineEntry("tones", extra="music")
module = sys.modules["sayline.app.engines.tones"] = types.ModuleType("tones")
module.fetch = lambda spec, download: f"fetched-{spec.model}"
module.load = lambda spec, fallbacks: types.SimpleNamespace(real_time=True, name="loaded")

from sayline.app.engine_spec import EngineSpec
from sayline.preflight.extras import extras_for
from sayline.settings.sources import load_settings

spec = EngineSpec.of(load_settings({"engine": "tones", "model": "sine"}, {}))
print(spec.fetch(download=False), spec.load().name)
print(*extras_for(["say", "--engine", "tones"], {}, Path()))
print(*extras_for(["say", "--engine", "piper", "--extra-engine", "{engine: tones}"], {}, Path()))
"""


def test_a_line_in_the_registry_reaches_the_settings_the_loader_and_the_installer():
    output = subprocess.check_output([sys.executable, "-c", NEW_ENGINE], text=True, timeout=100)
    assert output.split() == ["fetched-sine", "loaded", "music", "music"]


@pytest.mark.parametrize("entry", ENGINES.values(), ids=ENGINES)
def test_each_entry_names_an_engine_module_and_an_extra_that_exists(entry):
    module = entry.import_module()
    assert list(inspect.signature(module.fetch).parameters) == ["spec", "download"]
    assert list(inspect.signature(module.load).parameters) == ["spec", "fallbacks"]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert entry.extra in (None, *project["optional-dependencies"])
