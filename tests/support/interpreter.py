"""Runs kernels on a GPU if there is one, and else under Triton's interpreter."""

import numpy as np
import pytest
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from tts_engine.nn.llm.scaled import FP8, narrow

pytest.importorskip("triton", reason="Triton exists for Linux only")
from triton.runtime import interpreter

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
torch.backends.cudnn.allow_tf32 = False
# The interpreter has no arithmetic for bfloat16.
DTYPES = [torch.float16, torch.bfloat16 if DEVICE.type == "cuda" else torch.float32]
_TOLERANCE = {torch.float32: 2e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
_TYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16, "fp8e4nv": FP8}


def _convert_float(data, source, target, _rounding):
    """As a GPU converts. The interpreter's own halves a value whose rounding carries."""
    raw = torch.from_numpy(np.ascontiguousarray(data).reshape(-1).view(np.uint8).copy())
    converted = narrow(raw.view(_TYPES[source.name]).float(), _TYPES[target.name])
    bits = converted.view(torch.uint8).numpy().view(f"uint{target.primitive_bitwidth}")
    return bits.reshape(data.shape)


interpreter._convert_float = _convert_float


def agree(plain, kernels, name, *args, dtype):
    """Compares an op's results, and whatever it changed in place."""
    outcomes = []
    for module in (plain, kernels):
        copies = tree_map_only(torch.Tensor, torch.clone, args)
        result = getattr(module, name)(*copies)
        assert all(each.float().isfinite().all() for each in _tensors(result))
        outcomes.append(_tensors((result, copies)))
    for expected, got in zip(*outcomes, strict=True):
        assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
        close = {"atol": _TOLERANCE[dtype], "rtol": _TOLERANCE[dtype], "equal_nan": True}
        if got.dtype == FP8:
            # A value at the border may round either way, which is an eighth. Most must not.
            expected, got = expected.float(), got.float()
            assert torch.isclose(got, expected, equal_nan=True).float().mean() > 0.9
            close |= {"rtol": 0.125, "atol": max(close["atol"], 2**-9)}
        torch.testing.assert_close(got, expected, **close)


def _tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, torch.Tensor)]
