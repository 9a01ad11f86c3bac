"""A CUDA graph's rules, on a CPU.

Capturing records each tensor operation with the very tensors that it used. A replay repeats them
and runs no Python, so a value that was baked in at capture stays stale, as it would on a GPU. What
a CUDA graph cannot hold, a read back to the host or a copy from it, is an error.
"""

from functools import partial

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

_NEEDS_THE_HOST = (
    "_local_scalar_dense",
    "nonzero",
    "masked_select",
    "unique",
    "lift_fresh",
    "equal",
)


class Replay:
    """A `Capture`. It is also the `Ops` to use, each of which it records as one kernel."""

    def __init__(self, ops=None):
        self._ops = ops
        self._tape = None
        self.replays = 0

    def __getattr__(self, name):
        return partial(self._launch, getattr(self._ops, name))

    def __call__(self, run):
        run()
        tape = self._tape = []
        with _Recorder(tape):
            result = run()
        self._tape = None

        def replay():
            self.replays += 1
            for function, args, kwargs, outputs in tape:
                fresh = function(*args, **kwargs)
                for old, new in zip(tree_leaves(outputs), tree_leaves(fresh), strict=True):
                    if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                        old.copy_(new)
            return result

        return replay

    def _launch(self, kernel, *args):
        assert all(x.is_contiguous() for x in tree_leaves(args) if isinstance(x, torch.Tensor))
        with _disable_current_modes():
            outputs = tree_map_only(torch.Tensor, torch.Tensor.contiguous, kernel(*args))
        if self._tape is not None:
            self._tape.append((kernel, args, {}, outputs))
        return outputs


class _Recorder(TorchDispatchMode):
    def __init__(self, tape):
        super().__init__()
        self._tape = tape

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        name = function.__name__
        by_mask = name.startswith("index") and any(
            getattr(index, "dtype", None) is torch.bool for index in tree_leaves(args[1])
        )
        if by_mask or name.startswith(_NEEDS_THE_HOST):
            raise RuntimeError(f"{name} cannot be captured")
        outputs = function(*args, **(kwargs or {}))
        self._tape.append((function, args, kwargs or {}, outputs))
        return outputs
