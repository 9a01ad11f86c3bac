"""What each command of the command line has: options, and a function that runs it."""

import argparse
from collections.abc import Callable, Sequence
from typing import Any

from sayline.settings.options import Settings
from sayline.settings.sources import add_options

Command = Callable[[Settings, argparse.Namespace], int]


def add_command(
    group: Any, name: str, run: Command, options: Sequence[str], help: str
) -> argparse.ArgumentParser:
    # Without abbreviations, so that a new option can never break a script.
    command: argparse.ArgumentParser = group.add_parser(
        name, help=help, description=help, allow_abbrev=False
    )
    command.set_defaults(run=run)
    add_options(command, options)
    return command
