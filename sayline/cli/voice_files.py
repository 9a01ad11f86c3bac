"""Reads voices from this machine's files: recordings, and faster-qwen3-tts's voices.json."""

import difflib
import json
import os
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from sayline.settings.options import UsageError
from sayline.settings.text_files import read_text_file
from sayline_core.audio.pcm import Pcm
from sayline_core.errors import ApiError
from signaling.http.bodies import validate
from tts_engine.voices.recording import MAX_FILE_BYTES, read_recording, refusal
from tts_engine.voices.registration import Registration
from tts_engine.voices.store import Store
from tts_engine.voices.voice import spelling

# `chunk_size` sets how faster-qwen3-tts streams, and says nothing about the voice.
_KEYS = ("ref_audio", "ref_text", "language", "chunk_size")
_SHAPE = '{"ref_audio": "FILE", "ref_text": "WORDS"}'


class _Object(list[tuple[str, Any]]):
    """A JSON object as it was written. A dict would drop a key that was given twice."""


def read_recording_file(path: Path) -> Pcm:
    try:
        with path.open("rb") as file:
            return read_recording(file.read(MAX_FILE_BYTES + 1))
    except OSError as error:
        raise refusal(f"{path} cannot be read: {error.strerror}") from None


def import_voices(path: Path, store: Store, *, replace: bool) -> bool:
    """Imports every entry that is good, and says what became of each. Returns whether all were."""
    entries = _entries(path)
    uses = Counter(spelling(name.strip()) for name, _ in entries)
    failures = 0
    for name, entry in entries:
        try:
            if uses[spelling(name.strip())] > 1:
                raise _bad("the file has several voices of this name")
            print(_import(name, _fields(entry), path.parent, store, replace))
        except ApiError as error:
            if error.code == "storage_failed":
                raise
            failures += 1
            print(f"Skipped {name!r}: {error}.", file=sys.stderr)
    if failures:
        print(
            f"{failures} of {len(entries)} voices were not imported. Mend them and run this again.",
            file=sys.stderr,
        )
    return not failures


def _entries(path: Path) -> _Object:
    try:
        entries = json.loads(read_text_file(path), object_pairs_hook=_Object)
    except (ValueError, RecursionError) as error:
        hint = "JSON has double quotes, no comments, no comma after the last item, and \\\\ for \\"
        raise UsageError(f"{path} is not valid JSON: {error}. {hint}.") from None
    if not (isinstance(entries, _Object) and entries):
        raise UsageError(f'{path} must hold voices by name: {{"NAME": {_SHAPE}}}.')
    return entries


def _fields(entry: Any) -> dict[str, Any]:
    if not isinstance(entry, _Object):
        raise _bad(f"must be of the form {_SHAPE}")
    fields = {}
    for key, value in entry:
        if key in fields:
            raise _bad(f"{key} is given twice")
        # faster-qwen3-tts ignores other keys, so people keep notes in them. A typo is still caught.
        if key not in _KEYS and (close := difflib.get_close_matches(key.lower(), _KEYS, 1, 0.8)):
            raise _bad(f"{key!r} is unknown, and may be meant as {close[0]!r}")
        fields[key] = value
    if not (isinstance(fields.get("ref_audio"), str) and fields["ref_audio"].strip()):
        raise refusal("must be the path of a recording")
    return fields


def _import(name: str, fields: dict[str, Any], folder: Path, store: Store, replace: bool) -> str:
    given = {key: fields.get(key) for key in ("ref_text", "language")}
    new = validate(Registration, given | {"name": name, "mode": "spk"})
    recording = read_recording_file(_locate(fields["ref_audio"], folder))
    voice = new.voice(recording)
    held = store.read().voices.get(voice.name)
    if held and held.digest == voice.digest:
        return f"Kept {voice.name}, which is unchanged"
    if held and not replace:
        raise _bad("another voice has this name; give --replace to replace it")
    store.add(voice, recording, replace=replace)
    user_turn = "" if voice.text else ", without ref_text, which most engines need"
    return f"{'Replaced' if held else 'Added'} {voice.name}{user_turn}"


def _locate(written: str, folder: Path) -> Path:
    """faster-qwen3-tts resolves paths from its working folder, which is usually the file's own."""
    if "://" in written:
        raise refusal(f"{written!r} is a URL; download it, and give the file's path")
    if not written.isprintable() and written.isascii():
        raise refusal(f"{written!r} has a control character; in JSON, \\ is written \\\\")
    # A file from Windows has backslashes.
    paths = [os.path.expanduser(form) for form in (written, written.replace("\\", "/"))]  # noqa: PTH111
    places = [base / path for base in (folder, Path()) for path in paths]
    found = list(dict.fromkeys(p.resolve() for p in places if os.path.isfile(p)))  # noqa: PTH113
    if not found:
        raise refusal(f"{written!r} is not a file, from {folder.absolute()} or from this folder")
    if len(found) > 1:
        raise refusal(f"may be {found[0]} or {found[1]}; give its whole path")
    return found[0]


def _bad(problem: str) -> ApiError:
    return ApiError("invalid_request", problem)
