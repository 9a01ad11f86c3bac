"""The limit on open files, which a server outgrows."""

import resource
from contextlib import suppress

_MAX_OPEN_FILES = 65_536


def allow_more_sockets() -> None:
    """The usual limit is 1,024, which idle connections alone could use up."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MAX_OPEN_FILES if hard == resource.RLIM_INFINITY else min(_MAX_OPEN_FILES, hard)
    if 0 <= soft < wanted:
        with suppress(ValueError, OSError):  # macOS has a lower limit, which it does not tell
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
