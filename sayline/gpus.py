"""Which cards `--gpus` means, and how a worker is kept to one of them."""

import os
import subprocess

from sayline.settings import UsageError

_VISIBLE = "CUDA_VISIBLE_DEVICES"


def card_environments(gpus: str) -> dict[str, dict[str, str]]:
    """By each worker's name. Indexes count the cards that this process may see."""
    visible = os.environ.get(_VISIBLE)
    cards = (
        _installed() if visible is None else [c.strip() for c in visible.split(",") if c.strip()]
    )
    if not cards:
        raise UsageError("--gpus found no card: see `sayline doctor`.")
    indexes = range(len(cards)) if gpus == "all" else [int(each) for each in gpus.split(",")]
    if max(indexes) >= len(cards):
        raise UsageError(f"--gpus names card {max(indexes)}, but the last is {len(cards) - 1}.")
    return {f"gpu{index}": {_VISIBLE: cards[index]} for index in indexes}


def _installed() -> list[str]:
    """By UUID, since CUDA may number the cards in another order than nvidia-smi does."""
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    try:
        listing = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return listing.stdout.split()
