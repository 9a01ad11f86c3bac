"""The entry point of the child processes: `python -m sayline.app.child MODULE [SOCKET]`.

It calls `main(config)` in that module, with the socket's path too if the child is supervised. The
configuration is one line of JSON on standard input, because it may hold keys, and any user of the
machine can read a command line.
"""

import sys
from importlib import import_module
from pathlib import Path

from sayline_core.child_config import read_config


def child_command(module: str, python: str | None = None) -> list[str]:
    return [*python_command("sayline.app.child", python), module]


def python_command(module: str, python: str | None = None) -> list[str]:
    """Runs a module of Sayline in the given interpreter, or else in this one."""
    # Import from the working directory only when that is where Sayline itself is.
    safe_path = [] if Path.cwd() == Path(__file__).parents[2] else ["-P"]
    return [python or sys.executable, *safe_path, "-m", module]


if __name__ == "__main__":
    config = read_config()
    sys.exit(import_module(sys.argv[1]).main(config, *map(Path, sys.argv[2:])))
