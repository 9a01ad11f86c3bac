#!/usr/bin/env python3
"""Sets Sayline up in .venv, at the locked versions, and runs it. Needs only Python 3.11 or later.

python3 run.py serve [OPTION ...]    or any other `sayline` command
python3 run.py test [OPTION ...]     the options go to pytest
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = ROOT / ".venv"
PYTHON = str(VENV / "bin" / "python")
LOCK = ROOT / "constraints.txt"


def main(args: "list[str]") -> None:
    if sys.version_info < (3, 11):  # noqa: UP036
        sys.exit("Sayline needs Python 3.11 or later.")
    if os.name == "nt":
        sys.exit("Sayline needs Unix sockets and signals. On Windows, run it in WSL.")
    if not args:
        sys.exit(__doc__)
    install(extra_for(args))
    if args[0] == "test":
        install_browser()
        os.chdir(ROOT)
        os.execv(PYTHON, [PYTHON, "-m", "pytest", "-n2", "--dist=worksteal", *args[1:]])
    os.execv(PYTHON, [PYTHON, "-P", "-m", "sayline", *args])


def extra_for(args: "list[str]") -> str:
    if args[0] == "test":
        return "dev"
    if args[0] == "bench" and args[1:2] in (["engine"], ["profile"], ["precision"]):
        return "bench"
    variables = [f"{name}={value}" for name, value in os.environ.items() if "SAYLINE_" in name]
    given = " ".join([*args, *variables])
    extras = ["sip"] if re.search(r"(?i)sip[-_]port", given) else []
    if re.search(r"(?i)engine\W+(\w+\W+)?higgs\b", given):
        extras.append("higgs")
    elif (
        re.search(r"(?i)orpheus|maya1|(--|SAYLINE_)(language|runner)\b", given) or has_nvidia_gpu()
    ):
        extras.append("orpheus")
    return ",".join(extras)


def has_nvidia_gpu() -> bool:
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=30)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return listing.stdout.startswith(b"GPU")


def install(extra: str) -> None:
    """Does nothing, and so needs no network, when what is installed is up to date."""
    recipe = str(ROOT).encode() + LOCK.read_bytes() + (ROOT / "pyproject.toml").read_bytes()
    wanted = hashlib.sha256(recipe).hexdigest()
    stamp = VENV / f"installed-{extra or 'base'}"
    if stamp.exists() and stamp.read_text() == wanted:
        return
    if not (VENV / "bin" / "pip").exists():
        run(
            [sys.executable, "-m", "venv", str(VENV)],
            "Python could not make a virtual environment. On Debian or Ubuntu: "
            "sudo apt install python3-venv",
        )
    print("Installing Sayline into .venv. The first time takes a few minutes.", flush=True)
    target = f"{ROOT}[{extra}]" if extra else str(ROOT)
    # Compiling takes half of the time, and most of those modules are never imported.
    options = ["--quiet", "-c", str(LOCK), *([] if sys.dont_write_bytecode else ["--no-compile"])]
    run(
        [PYTHON, "-m", "pip", "install", *options, "-e", target],
        "Installing failed; pip's own message is above.",
    )
    stamp.write_text(wanted)


def install_browser() -> None:
    browsers = ("chromium", "chromium-browser", "google-chrome")
    if not any(map(shutil.which, browsers)):
        run(
            [PYTHON, "-m", "playwright", "install", "chromium", "--no-shell"],
            "The page's tests need Chromium on the PATH. On Debian: sudo apt install chromium",
        )


def run(command: "list[str]", advice: str) -> None:
    if subprocess.run(command, check=False).returncode:
        sys.exit(advice)


if __name__ == "__main__":
    main(sys.argv[1:])
