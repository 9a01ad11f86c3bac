"""Every option, once. A flag beats a `SAYLINE_*` variable, which beats the `--config` file."""

import argparse
import difflib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, fields
from ipaddress import ip_address
from pathlib import Path
from typing import Any

import yaml

from tts_engine.orpheus.family import ORPHEUS_VOICES
from tts_engine.runners.urls import split_http_url

REMOTE_RUNNERS = ("vllm", "sglang", "trtllm-serve", "llama.cpp")


class UsageError(Exception):
    """The command cannot run as it was given. The message says what to change."""


def whole_number(low: int, high: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not (text.strip().isdecimal() and low <= int(text) <= high):
            raise ValueError(f"must be a whole number from {low} to {high}")
        return int(text)

    return parse


def _gigabytes(text: str) -> float:
    number = text.strip().upper().removesuffix("GB").strip()
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]+)?", number) or float(number) < 1:
        raise ValueError("must be a number of gigabytes, from 1 to 9999")
    return float(number)


def _http_url(text: str) -> str:
    if split_http_url(text.strip()) is None:
        raise ValueError("must be a URL such as http://127.0.0.1:8080")
    return text.strip()


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"must be one of {', '.join(choices)}")
        return text

    return parse


def _switch(text: str) -> bool:
    answers = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
    if text.lower() not in answers:
        raise ValueError("must be true or false")
    return answers[text.lower()]


def _text(text: str) -> str:
    if not text.strip():
        raise ValueError("must not be empty")
    return text.strip()


def _ip(text: str) -> str:
    try:
        return str(ip_address("127.0.0.1" if text == "localhost" else text))
    except ValueError:
        raise ValueError("must be an IP address") from None


_port = whole_number(1, 65535)


def _ports(text: str) -> range:
    first, dash, last = text.partition("-")
    ports = range(_port(first), _port(last if dash else first) + 1)
    if not ports:
        raise ValueError("must be a port, or a rising range such as 40000-40100")
    return ports


def _stun_server(text: str) -> tuple[str, int]:
    host, _, port = text.removeprefix("stun:").partition(":")
    return _text(host), _port(port or "3478")


def _option(default: Any, parse: Callable[[str], Any], metavar: str, help: str) -> Any:
    """An option whose default is a tuple may be given several times."""
    return field(default=default, metadata={"parse": parse, "metavar": metavar, "help": help})


def _choice(default: str | None, *choices: str, help: str) -> Any:
    return _option(default, _one_of(*choices), "NAME", f"{help}: {', '.join(choices)}")


@dataclass(frozen=True)
class EngineSettings:
    engine: str = _choice("auto", "auto", "orpheus", "maya1", "piper", help="the speech model")
    model: str | None = _option(
        None, _text, "MODEL", "a folder or Hugging Face id; for Piper, voices with commas"
    )
    codec: str | None = _option(None, _text, "MODEL", "SNAC: a folder or Hugging Face id")
    language: str | None = _choice(None, *ORPHEUS_VOICES, help="Orpheus's model and voices")
    precision: str = _choice("auto", "auto", "fp8", "bf16", help="the LLM's weights and cache")
    runner: str = _choice("torch", "torch", "trtllm", *REMOTE_RUNNERS, help="what runs the LLM")
    runner_url: str | None = _option(None, _http_url, "URL", "the server that runs the LLM")
    runner_key: str | None = _option(None, _text, "KEY", "its bearer key")
    worker_python: str | None = _option(
        None, _text, "FILE", "the Python of another environment, to run the engine in"
    )
    max_streams: int | None = _option(
        None, whole_number(1, 4096), "N", "the most utterances that the engine takes at once"
    )
    admission: str = _choice(
        "measured", "measured", "seats", help="refuse by measured speed, or only when full"
    )
    max_memory: float | None = _option(None, _gigabytes, "GB", "the most of the GPU to use")


@dataclass(frozen=True)
class Settings(EngineSettings):
    host: str = _option("127.0.0.1", _ip, "IP", "the address to listen on")
    port: int = _option(8000, whole_number(0, 65535), "PORT", "the HTTP port; 0 for any free one")
    api_key: tuple[str, ...] = _option((), _text, "KEY", "require this bearer key; may be repeated")
    no_auth: bool = _option(False, _switch, "", "serve other machines without a key")
    cors_origin: tuple[str, ...] = _option(
        (), _text, "ORIGIN", "let this site's pages use a server without keys; may be repeated"
    )
    max_calls: int = _option(16, whole_number(1, 10_000), "N", "calls at once")
    rtc_host: str | None = _option(None, _ip, "IP", "the address for audio, if not --host")
    rtc_port: range | None = _option(
        None, _ports, "PORT[-PORT]", "one UDP port for all calls, or a range with one for each"
    )
    public_ip: str | None = _option(None, _ip, "IP", "the address to advertise, behind a 1:1 NAT")
    stun_server: tuple[str, int] | None = _option(
        None, _stun_server, "HOST[:PORT]", "learn the public address from this server"
    )
    vad: str = _choice("silero", "silero", "webrtc", help="the speech detector")
    vad_model: str | None = _option(None, _text, "FILE", "a Silero ONNX file of your own")
    data_dir: str | None = _option(None, _text, "FOLDER", "where registered voices are kept")

    @property
    def data_folder(self) -> Path:
        if self.data_dir:
            return Path(self.data_dir).expanduser()
        return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "sayline"


OPTIONS = {option.name: option for option in fields(Settings)}
ENGINE_OPTIONS = tuple(option.name for option in fields(EngineSettings))


def add_options(parser: argparse.ArgumentParser, names: Iterable[str]) -> None:
    parser.add_argument("--config", metavar="FILE", help="a YAML file of options")
    for name in names:
        default, about = OPTIONS[name].default, OPTIONS[name].metadata
        help = f"{about['help']} (default: {default})" if default else about["help"]
        if default is False:
            parser.add_argument(_flag(name), action="store_const", const="true", help=help)
        else:
            action = "append" if default == () else "store"
            parser.add_argument(_flag(name), action=action, metavar=about["metavar"], help=help)


def load_settings(flags: Mapping[str, Any], environ: Mapping[str, str]) -> Settings:
    config = flags.get("config") or environ.get("SAYLINE_CONFIG")
    in_file = _read_config(Path(config)) if config else {}
    values = {}
    for name, option in OPTIONS.items():
        variable = f"SAYLINE_{name.upper()}"
        in_environ: Any = environ.get(variable) or None
        if in_environ and option.default == ():
            in_environ = in_environ.split(",")
        for origin, given in (
            (_flag(name), flags.get(name)),
            (variable, in_environ),
            (f"{name} in {config}", in_file.get(name)),
        ):
            if given is not None:
                values[name] = _parse(name, given, origin)
                break
    return Settings(**values)


def _parse(name: str, given: Any, origin: str) -> Any:
    parse, many = OPTIONS[name].metadata["parse"], OPTIONS[name].default == ()
    items = given if many and isinstance(given, list) else [given]
    try:
        if not all(isinstance(item, str) for item in items):
            raise ValueError("must be a single value")
        parsed = tuple(map(parse, items))
    except ValueError as error:
        raise UsageError(f"{origin} {error}.") from None
    return parsed if many else parsed[0]


def _read_config(path: Path) -> dict[str, Any]:
    try:
        # Every value stays text, as a flag's is: YAML would make a number of the key 0123.
        raw = yaml.load(path.read_bytes(), yaml.BaseLoader) or {}
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None
    if not isinstance(raw, dict):
        raise UsageError(f"{path} must hold lines of the form `option: value`.")
    config = {key.replace("-", "_"): value for key, value in raw.items()}
    for key in config.keys() - OPTIONS.keys():
        close = difflib.get_close_matches(key.lower(), OPTIONS, 1)
        hint = f" Did you mean {close[0]!r}?" if close else ""
        raise UsageError(f"{path} has the unknown option {key!r}.{hint}")
    return {key: value for key, value in config.items() if value not in ("", "null", "~")}


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
