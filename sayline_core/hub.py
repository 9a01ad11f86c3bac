"""Finds a model's files in a folder or on Hugging Face, and says what to do when it cannot."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sayline_core.errors import ModelError

logger = logging.getLogger(__name__)

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")


class MissingFile(ModelError):
    """The model exists, but has no such file."""


@dataclass(frozen=True)
class ModelSource:
    """A folder or a Hugging Face id. Files are fetched one by one, so none comes unasked."""

    name: str
    download: bool = True

    def file(self, filename: str) -> Path:
        folder = Path(self.name).expanduser()
        if folder.is_dir():
            if not (folder / filename).is_file():
                raise MissingFile(f"{folder} has no {filename}. Give the folder that holds it.")
            return folder / filename
        if self.name.count("/") != 1 or self.name.startswith((".", "/", "~")):
            raise ModelError(
                f"{self.name} is not a folder. Give a folder, or a Hugging Face id (owner/name)."
            )
        return self.cached(filename) or self._fetch(filename)

    def cached(self, filename: str) -> Path | None:
        """The file if it is here already. A warm start therefore never waits for the network."""
        from huggingface_hub import try_to_load_from_cache

        local = Path(self.name).expanduser() / filename
        if local.is_file():
            return local
        try:
            found = try_to_load_from_cache(self.name, filename)
        except ValueError:  # not an id at all
            return None
        return Path(found) if isinstance(found, str) else None

    def json(self, filename: str) -> dict[str, Any]:
        return read_json(self.file(filename))

    def _fetch(self, filename: str) -> Path:
        from huggingface_hub import errors, hf_hub_download

        if not self.download:
            raise ModelError(
                f"{filename} of {self.name} is not here yet. Run `sayline doctor --download`."
            )
        logger.info("Fetching %s from %s", filename, self.name)  # bars show on a terminal only
        try:
            return Path(hf_hub_download(self.name, filename))
        except errors.GatedRepoError as error:
            raise ModelError(
                f"{self.name} is gated. Accept its terms at https://huggingface.co/{self.name}, "
                "then set HF_TOKEN or run `hf auth login`."
            ) from error
        except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
            raise ModelError(
                f"{self.name} is neither a folder nor a model on Hugging Face. "
                "Check the name; for a private model, set HF_TOKEN."
            ) from error
        except errors.LocalEntryNotFoundError as error:
            raise self._unreachable(filename, error.__cause__ or error) from error
        except errors.EntryNotFoundError as error:
            raise MissingFile(f"{self.name} has no {filename}. Check the name.") from error
        except Exception as error:  # its HTTP client's own errors, a full disk
            raise self._unreachable(filename, error) from error

    def _unreachable(self, filename: str, cause: BaseException) -> ModelError:
        return ModelError(
            f"Could not download {filename} of {self.name} ({first_line(cause)}). Check the "
            "network, the name and HF_TOKEN, or download it elsewhere and give its folder."
        )


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Blames `path` for whatever goes wrong inside: each file format has errors of its own."""
    try:
        yield
    except (ModelError, MemoryError):
        raise
    except Exception as error:
        raise ModelError(
            f"{path} is damaged or of the wrong kind ({first_line(error)}). "
            "Delete it and download it again."
        ) from error


def read_json(path: Path) -> dict[str, Any]:
    with reading(path):
        return dict(json.loads(path.read_bytes()))


def first_line(error: BaseException) -> str:
    if isinstance(error, KeyError):
        return f"it lacks {error}"
    return str(error).strip().partition("\n")[0][:200] or type(error).__name__
