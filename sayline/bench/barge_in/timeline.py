"""What reached the caller during one utterance, and the times read from it. No I/O, no clock."""

from collections.abc import Sequence
from dataclasses import dataclass

from media_server.call.leg import JsonEvent
from sayline.bench.simulators.phone_caller import CLEARED


@dataclass(frozen=True)
class Timeline:
    """Times are of arrival, in seconds from the onset of the caller's sound."""

    audible: Sequence[float]
    events: Sequence[tuple[float, JsonEvent]]

    def times(self, type: str, **fields: str) -> list[float]:
        wanted = {"type": type, **fields}.items()
        return [at for at, event in self.events if wanted <= event.items()]

    @property
    def barged_in(self) -> bool:
        return bool(self.times("speech.ended", reason="barge_in"))

    @property
    def pauses(self) -> list[float]:
        return self.times("speech.paused")

    @property
    def held(self) -> bool:
        """Whether the last pause was not resumed."""
        return self._came_later("speech.paused", than="speech.resumed")

    @property
    def stop_s(self) -> float | None:
        """When the voice stopped for good. None if the caller did not end the utterance.

        The last sound alone would let a gap between two words pass for an early stop. So it counts
        as no sooner than the server's word that it has stopped.
        """
        if not self.barged_in:
            return None
        told = self.pauses[-1] if self.held else self.times("speech.ended")[0]
        return max([told, *self.audible])

    @property
    def clear_s(self) -> float | None:
        """When a carrier dropped its queue for the last time, if the caller ended the utterance."""
        return max(self.times(CLEARED), default=None) if self.barged_in else None

    @property
    def resumed_s(self) -> float | None:
        """When the voice was heard again after its last pause. None if it was not."""
        if not self.pauses or self.held:
            return None
        told = self.times("speech.resumed")[-1]
        return next((at for at in self.audible if at >= told), None)

    @property
    def in_turn(self) -> bool:
        return self._came_later("caller.started", than="caller.stopped")

    @property
    def settled(self) -> bool:
        """Whether the server has decided to stop or resume, and the caller has heard the result."""
        if self.in_turn:
            return False
        return bool(self.times("speech.ended")) or not self.pauses or self.resumed_s is not None

    def _came_later(self, type: str, than: str) -> bool:
        return [e["type"] for _, e in self.events if e["type"] in (type, than)][-1:] == [type]
