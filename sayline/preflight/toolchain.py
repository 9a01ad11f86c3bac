"""Finds which torch is installed, without importing it, and whether Triton has its C compiler."""

import os
import re
import shutil
import subprocess
import sysconfig
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

# The CUDA of the torch in constraints.txt.
LOCKED_CUDA = (13, 0)
_COMPILE_TIMEOUT_S = 60


@dataclass(frozen=True)
class Torch:
    version: str
    # The CUDA that it was built for, if any.
    cuda: tuple[int, int] | None
    rocm: bool = False


def find_torch(venv: Path | None = None) -> Torch | None:
    """The torch in that virtual environment, or else the one that this Python would import."""
    if venv:
        files = sorted(venv.glob("lib/python*/site-packages/torch/version.py"))
    else:
        spec = find_spec("torch")
        files = [Path(spec.origin).with_name("version.py")] if spec and spec.origin else []
    if not (files and files[0].is_file()):
        return None
    fields = dict(re.findall(r"""(?m)^(\w+)[^=\n]*= *['"](.*)['"]""", files[0].read_text()))
    cuda = re.match(r"(\d+)\.(\d+)", fields.get("cuda", ""))
    return Torch(
        fields.get("__version__", ""),
        (int(cuda[1]), int(cuda[2])) if cuda else None,
        rocm="hip" in fields,
    )


def find_compiler() -> str | None:
    """The C compiler that Triton would build its launcher with."""
    if named := os.environ.get("CC"):
        return shutil.which(named)
    return shutil.which("gcc") or shutil.which("clang")


def compiles_against_python(compiler: str) -> bool:
    """Compiling also shows whether the C library's headers are there."""
    include = sysconfig.get_paths("posix_prefix")["include"]
    try:
        subprocess.run(
            [compiler, "-fsyntax-only", f"-I{include}", "-x", "c", "-"],
            input=b"#include <Python.h>\n",
            capture_output=True,
            timeout=_COMPILE_TIMEOUT_S,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return False
    return True
