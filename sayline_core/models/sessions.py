"""Opens ONNX Runtime's sessions, with its telemetry off."""

import os
from pathlib import Path

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # read at import
from onnxruntime import InferenceSession, RunOptions, SessionOptions

__all__ = ["InferenceSession", "RunOptions", "open_session"]


def open_session(
    model: Path | bytes, threads: int = 1, *, uses_arena: bool = True
) -> InferenceSession:
    """An arena keeps the memory of the largest run so far, which saves later runs a little time."""
    options = SessionOptions()
    options.enable_cpu_mem_arena = uses_arena
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    # A thread that spins for work takes a core from the calls.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = 4  # its errors are raised too
    return InferenceSession(model, options, ["CPUExecutionProvider"])
