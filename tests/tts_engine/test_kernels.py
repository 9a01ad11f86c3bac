"""Each Triton kernel against plain torch: on a GPU if there is one, else under the interpreter."""

import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from tests.support.llm import CPU, generate, make_runner, request
from tts_engine.llm import ops

pytest.importorskip("triton", reason="Triton exists for Linux only")
from tts_engine.llm import kernels

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
# The interpreter has no arithmetic for bfloat16.
DTYPES = [torch.float16, torch.bfloat16 if DEVICE.type == "cuda" else torch.float32]
TOLERANCE = {torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
SHAPES = [(24, 8, 128), (9, 3, 64)]


@pytest.fixture(params=DTYPES, ids=str)
def draw(request):
    torch.manual_seed(0)
    return lambda *shape: torch.randn(shape).to(DEVICE, request.param)


def agree(name, *args):
    """Compares the result, and whatever was changed in place."""
    outcomes = []
    for module in (ops, kernels):
        copies = [arg.clone() if isinstance(arg, torch.Tensor) else arg for arg in args]
        result = getattr(module, name)(*copies)
        assert result.isfinite().all()
        outcomes.append([result, *(arg for arg in copies if isinstance(arg, torch.Tensor))])
    tolerance = TOLERANCE[args[0].dtype]
    torch.testing.assert_close(*outcomes, atol=tolerance, rtol=tolerance, equal_nan=True)


def places():
    """Rows at both ends of a page, two of them of one seat, in pages out of order."""
    seats, positions = [2, 0, 1, 1], [0, 63, 64, 150]
    table = [[4, 9, 9], [5, 0, 3], [1, 9, 9]]
    return ops.Places(*(torch.tensor(each, device=DEVICE) for each in (seats, positions, table)))


@pytest.mark.parametrize("width", [192, 3072])
def test_add_norm(draw, width):
    agree("add_norm", draw(3, width), draw(3, width), draw(width), 1e-5)


@pytest.mark.parametrize("width", [1536, 8192])
def test_gate(draw, width):
    agree("gate", draw(3, 2 * width))


@pytest.mark.parametrize(("heads", "kv_heads", "dim"), SHAPES)
def test_rotate_and_store(draw, heads, kv_heads, dim):
    qkv, cache = draw(4, (heads + 2 * kv_heads) * dim), draw(2, 6, kv_heads, 64, dim)
    agree("rotate_and_store", qkv, draw(192, 2, dim // 2).float(), cache, places())


@pytest.mark.parametrize(("heads", "kv_heads", "dim"), SHAPES)
def test_attend(draw, heads, kv_heads, dim):
    cache = draw(2, 6, kv_heads, 64, dim)
    cache[:, 1, :, 1:] = cache[:, 3, :, 23:] = cache[:, 2] = torch.nan  # never written
    agree("attend", draw(4, heads, dim), cache, places())


def test_the_runner_gives_the_expected_ids_through_the_kernels(tiny):
    runner = make_runner(tiny.model, replace(CPU, device=DEVICE, dtype=torch.float16, ops=kernels))
    sentences = [tiny.sentence("Of course", voice) for voice in ("tara", "leo")]
    ids = generate(runner, [request(s["prompt_ids"], max_frames=3) for s in sentences])
    assert ids == [s["output_ids"][:21] for s in sentences]


def test_every_kernel_compiles_for_real_gpus(tmp_path):
    env = {**os.environ, "TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "tests.support.compile_kernels"]
    result = subprocess.run(command, env=env, capture_output=True, text=True, timeout=240)
    assert result.returncode == 0, result.stderr
    assert len(set(result.stdout.splitlines())) == 4 * 2
