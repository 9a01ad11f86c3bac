"""The line of JSON that a parent writes to a child's standard input in order to configure it."""

import json
import sys
from typing import Any

from sayline_core.logs.setup import choose_logging, logging_options, start_logging

Config = dict[str, Any]


def config_line(config: Config) -> bytes:
    return json.dumps({"config": config, "logging": logging_options()}).encode() + b"\n"


def read_config() -> Config:
    """Read the line in the child, and start logging in the way that the parent logs."""
    if not (line := sys.stdin.buffer.readline()):
        sys.exit(1)  # the parent has already gone
    message = json.loads(line)
    start_logging()
    choose_logging(**message["logging"])
    return dict(message["config"])
