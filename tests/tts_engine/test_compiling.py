"""The interpreter runs Python, so it cannot tell whether a kernel compiles."""

import os
import subprocess
import sys

import pytest

pytest.importorskip("triton", reason="Triton exists for Linux only")

LLM = {"_add_norm", "_rotate_and_store", "_attend", "_gate", "_sample"}
SNAC = {"_convolve", "_pair", "_add_noise", "_emit"}


@pytest.mark.parametrize(
    ("target", "expected"), [("80 bf16", LLM), ("90 fp8 snac", LLM | SNAC)], ids=["A100", "H100"]
)
def test_every_kernel_compiles_and_spills_no_register(tmp_path, target, expected):
    env = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.support.compile_kernels", *target.split()]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stderr
    names, shared, _, spilled = zip(*map(str.split, result.stdout.splitlines()), strict=True)
    assert set(names) == expected
    assert max(map(int, shared)) < 99 * 1024  # what a consumer card has
    assert set(spilled) == {"0"}
