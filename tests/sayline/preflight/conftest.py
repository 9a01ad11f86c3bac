import shutil
import sys

import pytest

from sayline.app.engines.piper import PIPER_VOICES
from tests.support.machine import Machine, build_driver, running_hub
from tts_engine.models.piper.catalog import find_voices


@pytest.fixture(scope="session")
def driver(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("gcc"):
        pytest.skip("needs gcc on Linux, to build a stand-in for the NVIDIA driver")
    build_driver(folder := tmp_path_factory.mktemp("driver"))
    return folder


@pytest.fixture(scope="session")
def piper_repository():
    model = find_voices(PIPER_VOICES)[0].model
    return next(folder for folder in model.parents if folder.name.startswith("models--"))


@pytest.fixture
def machine(tmp_path, driver, piper_repository, monkeypatch):
    with running_hub() as hub:
        machine = Machine(tmp_path, driver, hub, monkeypatch)
        (machine.cache / piper_repository.name).symlink_to(piper_repository)
        yield machine
