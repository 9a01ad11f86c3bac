"""Reads the options as far as run.py needs them, before the libraries that parse them are there.

A value that is wrong is passed over here, and `sayline` reports it.
"""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sayline.preflight.checks import Workload

_PIPER_VOICE = re.compile(r"[a-z]{2,3}_[A-Z]{2}-\w+-\w+")


@dataclass(frozen=True)
class Options:
    """The text of each option by its name. A repeated or nested option is left unparsed."""

    given: Mapping[str, str]

    @classmethod
    def read(cls, args: Sequence[str], environ: Mapping[str, str]) -> "Options":
        variables = {
            name.removeprefix("SAYLINE_").lower(): value
            for name, value in environ.items()
            if name.startswith("SAYLINE_") and value
        }
        given = variables | _flags(args)
        return cls((_config(Path(given["config"])) if "config" in given else {}) | given)

    def get(self, name: str) -> str:
        return self.given.get(name, "").strip()

    @property
    def engine(self) -> str:
        """The same engine as `EngineSpec.named` gives, but "auto" in place of None."""
        model = self.get("model")
        if self.get("engine") not in ("", "auto"):
            return self.get("engine")
        if model and all(map(_is_piper_voice, model.split(","))):
            return "piper"
        if "maya1" in Path(model).name.lower():
            return "maya1"
        asked = model or self.get("codec") or self.get("language") or self.get("random_weights")
        return "orpheus" if asked or self.get("runner") not in ("", "torch") else "auto"

    @property
    def workload(self) -> Workload:
        """The same workload as `EngineSpec.workload` gives."""
        runner, max_bytes = self.get("runner") or "torch", None
        with suppress(ValueError, OverflowError):
            max_bytes = int(float(self.get("max_memory").upper().removesuffix("GB")) * 1e9)
        return Workload(
            None if self.get("random_weights") else self.get("model") or self._default_model,
            published=not self.get("model"),
            optional=self.engine == "auto",
            runner=runner if runner in ("torch", "trtllm") else "remote",
            precision=self.get("precision") or "auto",
            max_bytes=max_bytes,
        )

    @property
    def _default_model(self) -> str:
        if self.engine == "maya1":
            return "maya-research/maya1"
        if (language := self.get("language")) in ("", "en"):
            return "canopylabs/orpheus-3b-0.1-ft"
        release = "es_it" if language in ("es", "it") else language
        return f"canopylabs/3b-{release}-ft-research_release"


def _is_piper_voice(item: str) -> bool:
    path = Path(item.strip()).expanduser()
    is_file = path.suffix == ".onnx" and path.is_file()
    return bool(_PIPER_VOICE.fullmatch(item.strip()) or is_file or any(path.glob("*.onnx")))


def _flags(args: Sequence[str]) -> dict[str, str]:
    flags: dict[str, str] = {}
    for arg, following in zip(args, [*args[1:], "--"], strict=False):
        if arg == "--":
            break
        if arg.startswith("--"):
            flag, equals, value = arg[2:].partition("=")
            if not equals:
                value = "true" if following.startswith("--") else following
            name = flag.replace("-", "_")
            flags[name] = f"{flags.get(name, '')} {value}" if name == "extra_engine" else value
    return flags


def _config(path: Path) -> dict[str, str]:
    """Understands YAML's top-level keys, in block or flow style, and so JSON's too."""
    try:
        data = path.read_bytes()
        text = data.decode(json.detect_encoding(data))
    except (OSError, ValueError):
        return {}
    lines = [re.sub(r"(^|\s)#.*", "", line).rstrip() for line in text.splitlines()]
    lines = [line for line in lines if line and line not in ("---", "...")]
    if lines and lines[0].lstrip().startswith("{"):
        entries = _flow_entries(" ".join(lines).strip()[1:-1])
    else:
        indent = len(lines[0]) - len(lines[0].lstrip()) if lines else 0
        entries = re.split(r"\n(?=[^\s-])", "\n".join(line[indent:] for line in lines))
    options = {}
    for entry in entries:
        key, _, value = entry.partition(":")
        value = _unquoted(re.sub(r"^\s*[|>][+-]?\n", "", value))
        if value not in ("", "null", "~"):
            options[_unquoted(key).replace("-", "_")] = value
    return options


def _flow_entries(text: str) -> list[str]:
    """Splits at the commas that are in no brackets and no quotes."""
    entries, depth = [""], 0
    for token in re.findall(r""""(?:\\.|[^"\\])*"|'[^']*'|.""", text):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and not depth:
            entries.append("")
        else:
            entries[-1] += token
    return entries


def _unquoted(text: str) -> str:
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text
