"""Environments for clients whose packages clash with ours. Made on the first run, and kept."""

import fcntl
import hashlib
import os
import subprocess
import sys
import venv
from pathlib import Path

CLIENTS = Path(__file__).parent.parent / "clients"


def kept_folder(name, recipe, make):
    """`make(folder)` is run once for each `recipe`, however many processes ask at once."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sayline"
    folder = cache / f"{name}-{hashlib.sha256(recipe).hexdigest()[:12]}"
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "installed").exists():
            make(folder)
            (folder / "installed").touch()
    return folder


def python_with(name):
    """An interpreter that has the packages in tests/clients/NAME.txt."""
    requirements = CLIENTS / f"{name}.txt"

    def make(folder):
        venv.create(folder, clear=True, symlinks=True)
        pip = [sys.executable, "-m", "pip", "--python", folder / "bin" / "python"]
        flags = ["-q", "--no-compile", "--no-deps"]
        subprocess.run([*pip, "install", *flags, "-r", requirements], check=True)

    recipe = requirements.read_bytes() + (sys.version + sys.base_prefix).encode()
    return kept_folder(name, recipe, make) / "bin" / "python"


def npm_package(spec):
    """The folder of one package, such as `name@1.2.3`, without those that it depends on."""

    def make(folder):
        folder.mkdir(exist_ok=True)
        pack = ["npm", "pack", "--silent", "--no-update-notifier", spec]
        archive = folder / subprocess.check_output(pack, cwd=folder, text=True).strip()
        subprocess.run(["tar", "-xzf", archive], cwd=folder, check=True)
        archive.unlink()

    return kept_folder("npm", spec.encode(), make) / "package"
