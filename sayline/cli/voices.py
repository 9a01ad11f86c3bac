"""`sayline voices`: works on the store, with or without a server, and starts no engine."""

import argparse
import sys
from pathlib import Path
from typing import Any

from sayline.cli.command import Command, add_command
from sayline.settings.options import Settings, UsageError
from sayline_core.errors import ApiError, ModelError
from tts_engine.interface import SAMPLING_RANGES

# Some of a voice's fields are named like options of the server, and must not be taken for them.
_FIELD = "voice."


def add_voice_commands(commands: Any) -> None:
    about = "list, add, remove and import registered voices"
    voices = commands.add_parser("voices", help=about, description=about)
    actions = voices.add_subparsers(required=True, metavar="ACTION")

    def action(name: str, run: Command, help: str) -> argparse.ArgumentParser:
        return add_command(actions, name, _explaining(run), ["data_dir"], help)

    action("list", _list, "show the registered voices and the pinned seeds")

    add = action("add", _add, "register a voice")
    add.add_argument("name", help="what requests will call it")

    def field(group: Any, name: str, metavar: str, help: str) -> None:
        flag = "--" + name.replace("_", "-")
        group.add_argument(flag, dest=_FIELD + name, metavar=metavar, help=help)

    source = add.add_mutually_exclusive_group(required=True)
    source.add_argument("--ref-audio", type=Path, metavar="FILE", help="clone this recording")
    field(source, "description", "TEXT", "say how it sounds, for Maya1")
    field(source, "base", "VOICE", "make it a preset of this voice")
    words = add.add_mutually_exclusive_group()
    field(words, "ref_text", "TEXT", "the words that are spoken in the recording")
    words.add_argument("--ref-text-file", type=Path, metavar="FILE", help="a file of those words")
    field(add, "engine", "NAME", "the engine to clone with, if not the first that can")
    field(add, "language", "CODE", "the language that it speaks, such as en or pt-BR")
    for name, (low, high) in SAMPLING_RANGES.items():
        field(add, name, "N", f"its default, from {low} to {high}")

    remove = action("remove", _remove, "remove a registered voice, with its recording and seed")
    remove.add_argument("name")

    import_ = action("import", _import, "register the voices in faster-qwen3-tts's voices.json")
    import_.add_argument("file", type=Path)

    for command in (add, import_):
        command.add_argument("--replace", action="store_true", help="replace a voice of that name")


def _explaining(run: Command) -> Command:
    def explained(settings: Settings, args: argparse.Namespace) -> int:
        try:
            return run(settings, args)
        except ApiError as error:
            kind = ModelError if error.code == "storage_failed" else UsageError
            raise kind(f"{error}.") from error

    return explained


def _list(settings: Settings, _: argparse.Namespace) -> int:
    from tts_engine.voices.store import Store

    store = Store(settings.data_folder)
    snapshot = store.read()
    names = list(dict.fromkeys([*snapshot.voices, *snapshot.seeds]))
    if not names:
        print(f"No voice is registered in {store.path.parent}.", file=sys.stderr)
    for name in names:
        about = snapshot.voices[name].describe() if name in snapshot.voices else {}
        kind, about["seed"] = about.pop("kind", "built_in"), snapshot.seeds.get(name)
        details = " ".join(f"{key}={value!r}" for key, value in about.items() if value is not None)
        print(name, kind, details, sep="\t")
    return 0


def _add(settings: Settings, args: argparse.Namespace) -> int:
    from sayline.cli.voice_files import read_recording_file
    from sayline.settings.text_files import read_text_file
    from signaling.http.bodies import validate
    from tts_engine.voices.registration import Registration
    from tts_engine.voices.store import Store

    fields = {k.removeprefix(_FIELD): v for k, v in vars(args).items() if k.startswith(_FIELD)}
    if args.ref_text_file:
        fields["ref_text"] = read_text_file(args.ref_text_file)
    new = validate(Registration, fields | {"name": args.name})
    recording = read_recording_file(args.ref_audio) if args.ref_audio else None
    store = Store(settings.data_folder)
    store.add(new.voice(recording), recording, seed=new.seed, replace=args.replace)
    print(f"Added {new.name} to {store.path}")
    return 0


def _remove(settings: Settings, args: argparse.Namespace) -> int:
    from tts_engine.voices.store import Store
    from tts_engine.voices.voice import spelling

    store = Store(settings.data_folder)
    store.remove(spelling(args.name))
    print(f"Removed {args.name} from {store.path}")
    return 0


def _import(settings: Settings, args: argparse.Namespace) -> int:
    from sayline.cli.voice_files import import_voices
    from tts_engine.voices.store import Store

    return 0 if import_voices(args.file, Store(settings.data_folder), replace=args.replace) else 1
