import os
import sys

import pytest

from tests.support.servers import run

WATCH_IMPORTS = """
import os, sys

def watch(event, args):
    if event == "import" and args[0] == "onnxruntime":
        print(os.environ.get("ORT_DISABLE_TELEMETRY"))

sys.addaudithook(watch)
"""


@pytest.mark.parametrize("module", ["sayline.cli.serve", "tts_engine.models.piper.backend"])
def test_onnx_runtimes_telemetry_is_off_before_it_is_imported(module):
    env = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    result = run("-c", f"{WATCH_IMPORTS}import {module}", command=[sys.executable], env=env)
    assert result.stdout.split() == ["1"], result.stderr
