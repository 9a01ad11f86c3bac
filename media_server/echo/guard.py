"""Skeleton."""

from tts_engine.interface import Pcm


class EchoGuard:
    """One for each call. No I/O, no clock: the order and the lengths of its inputs are its time."""

    def __init__(self, sent_rate: int) -> None:
        # Whether the line is known to echo.
        self.found = False

    def sent(self, packet: Pcm) -> None:
        """Each 20 ms that goes to the caller, silence too, at `sent_rate`."""

    def clean(self, pcm: Pcm) -> Pcm:
        """The caller's audio at `CALLER_RATE`, as it arrives. Untouched unless there is echo."""
        return pcm

    def explains_sound(self) -> bool:
        """Whether the last 32 ms that `clean` gave are echo and nothing more.

        Asked only when the detector has taken them for speech.
        """
        return False
