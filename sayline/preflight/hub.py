"""Reads Hugging Face's cache and small files, by the same variables as its own client."""

import json
import os
import urllib.request
from contextlib import suppress
from http.client import HTTPException
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, urlsplit

USER_AGENT = "sayline-preflight"
_TIMEOUT_S = 15
_MAX_FILE = 2**24


class NoAccess(Exception):
    """The model cannot be downloaded. The message says why, and what would help."""


def cache_folder() -> Path:
    given = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE")
    return _expanded(given) if given else _home() / "hub"


def snapshot(model: str) -> Path | None:
    """The folder in the cache that has whatever was downloaded of the model."""
    repository = _repository(model)
    try:
        return repository / "snapshots" / (repository / "refs" / "main").read_text().strip()
    except OSError:
        return None


def cached_bytes(model: str) -> int:
    """The size of the model's files that are complete."""
    folder = snapshot(model)
    return sum(file.stat().st_size for file in folder.glob("*") if file.is_file()) if folder else 0


def fetch_json(model: str, filename: str) -> Any:
    """Gives None if there is no such file, or the hub is in trouble that may pass."""
    offline = os.environ.get("HF_HUB_OFFLINE") or os.environ.get("TRANSFORMERS_OFFLINE") or ""
    if offline.upper() in ("1", "ON", "YES", "TRUE"):
        raise NoAccess(
            f"{model} is not here yet, and HF_HUB_OFFLINE is set. Unset it, or download the model "
            "elsewhere and give its folder as --model."
        )
    endpoint = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    try:
        request = urllib.request.Request(f"{endpoint}/{quote(model)}/resolve/main/{filename}")
        request.add_header("User-Agent", USER_AGENT)
        if token := _token():
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        with urllib.request.build_opener(_Redirects).open(request, timeout=_TIMEOUT_S) as response:
            body = response.read(_MAX_FILE)
    except HTTPError as error:
        error.close()
        if refusal := _refusal(model, error):
            raise NoAccess(refusal) from None
        return None
    except (OSError, HTTPException, ValueError) as error:
        # The message of a ValueError may quote the token.
        cause = getattr(error, "reason", error) if isinstance(error, OSError) else "a bad request"
        raise NoAccess(
            f"Could not download {model} ({cause}). Check the network, HF_ENDPOINT and HF_TOKEN, "
            "or download it elsewhere and give its folder as --model."
        ) from None
    with suppress(ValueError):
        return json.loads(body)
    return None


class _Redirects(urllib.request.HTTPRedirectHandler):
    """The token follows a redirect within the hub, and goes to no other host."""

    def redirect_request(
        self, req: urllib.request.Request, *args: Any, **kwargs: Any
    ) -> urllib.request.Request | None:
        onward = super().redirect_request(req, *args, **kwargs)
        token = req.get_header("Authorization")
        if onward and token and urlsplit(onward.full_url)[:2] == urlsplit(req.full_url)[:2]:
            onward.add_unredirected_header("Authorization", token)
        return onward


def _refusal(model: str, error: HTTPError) -> str | None:
    code = error.headers.get("X-Error-Code")
    if code == "GatedRepo":
        step = "with the account that your token is from" if _token() else "then set HF_TOKEN"
        return f"{model} is gated. Accept its terms at https://huggingface.co/{model}, {step}."
    if code == "RepoNotFound" or error.code == 401:
        return (
            f"{model} is neither a folder nor a model on Hugging Face that you may read. "
            "Check the name, and HF_TOKEN."
        )
    if error.code == 403:
        return f"The hub refuses access to {model}. Set an HF_TOKEN that may read gated models."
    return None


def _token() -> str | None:
    if find_spec("huggingface_hub"):  # it can also renew a token from a login in the browser
        from huggingface_hub import get_token

        return get_token()
    token = os.environ.get("HF_TOKEN") or os.environ.get("HUGGING_FACE_HUB_TOKEN")
    if not token:
        with suppress(OSError):
            token = _expanded(os.environ.get("HF_TOKEN_PATH") or _home() / "token").read_text()
    return token.strip() if token else None


def _repository(model: str) -> Path:
    return cache_folder() / f"models--{model.replace('/', '--')}"


def _home() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    return _expanded(os.environ.get("HF_HOME") or cache / "huggingface")


def _expanded(path: str | Path) -> Path:
    return Path(os.path.expandvars(path)).expanduser()
