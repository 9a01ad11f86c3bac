"""The limit on open files, which a server outgrows."""

import resource

_MAX_OPEN_FILES = 65_536


def allow_more_sockets() -> None:
    """The usual limit is 1,024, which idle connections alone could use up."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft < (wanted := min(_MAX_OPEN_FILES, hard)):
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
