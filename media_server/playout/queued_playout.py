"""Playout to a far end that has a queue of its own. No I/O, and each pull is a packet time.

A packet is first sent, then due by our clock, and at last played by the far end's word. Its queue
only ever holds one utterance, as the next waits until that has played. So a clear harms no other.
"""

from collections import deque
from typing import NamedTuple

import numpy as np

from media_server.call.leg import QueueingLeg
from media_server.playout.playout import Playout
from media_server.playout.speech_buffer import ReadPosition, SpeechBuffer
from sayline_core.audio.pcm import Pcm, Samples

# How far ahead of its time a packet is sent, which is the jitter that leaves no gap.
LEAD_PACKETS = 10
_PACKETS_PER_MARK = 5
# The far end starts on the first piece as it arrives, so that piece must outlast the jitter of the
# next. This much in hand makes it all the packets up to a mark.
_MIN_THRESHOLD_S = 0.11
# Sending waits here for marks. It leaves 0.7 s for their round trip, and must stay well within the
# reads that a `SpeechBuffer` can take back.
MAX_UNPLAYED_PACKETS = 50
# A far end that owes a mark for this long is taken to play in real time, until it returns another.
TIMEOUT_PACKETS = 150
# The first mark has the line to itself. Later frames also wait for any slower one before them.
_JITTER_PACKETS = 3


class _Sent(NamedTuple):
    place: ReadPosition
    # The next mark after it, and whether that follows at once.
    mark: int
    is_marked: bool


class QueuedPlayout(Playout):
    def __init__(self, sample_rate: int, leg: QueueingLeg) -> None:
        super().__init__(sample_rate, _MIN_THRESHOLD_S)
        self._leg = leg
        self._unplayed: deque[_Sent] = deque()
        # The audio of the latest of those, which are not yet due.
        self._ahead: deque[Pcm] = deque()
        # Packets that are ready at the same time go as one piece.
        self._piece: list[Pcm] = []
        self._last_mark = self._unmarked_packets = 0
        self._returned_mark = self._waited_packets = 0
        self._returns_marks = False
        self._round_trip_packets = 0

    def pull(self, speech: SpeechBuffer | None) -> Pcm:
        """Sends what it can of `speech`. Gives the packet that is due, for the echo guard."""
        if not self._last_mark:
            self._mark()  # to learn, with nothing queued, whether marks come back, and how soon
        elif not self._leg.returned_mark:
            self._round_trip_packets += 1
        if speech is None:
            return super().pull(None)
        speech.far_place = speech.far_place or speech.place
        while self._wants_more(speech) and (samples := self._next_samples(speech)) is not None:
            self._send(samples, speech)
        self._flush()
        packet = self._ahead.popleft() if self._ahead else self._pack(None)
        self._follow_marks(speech)
        return packet

    def cut(self, speech: SpeechBuffer) -> bool:
        """There is no fade, since only the far end knows at which sample it stops."""
        if was_sounding := self._flowing or bool(self._unplayed):
            self._leg.clear()
            # It plays on while its last mark and the clear are under way, but never past the clock.
            under_way = self._round_trip_packets + _JITTER_PACKETS
            for _ in range(min(under_way, len(self._unplayed) - len(self._ahead))):
                speech.far_place = self._unplayed.popleft().place
            assert speech.far_place
            speech.return_to(speech.far_place)
            # With these gone, the marks that a clear sends back stand for nothing.
            self._unplayed.clear()
            self._ahead.clear()
            self._unmarked_packets = self._waited_packets = self._gap_packets = 0
        self._flowing = self._had_underrun = False
        return was_sounding

    def _wants_more(self, speech: SpeechBuffer) -> bool:
        if speech.unplayed_reads >= MAX_UNPLAYED_PACKETS or len(self._ahead) >= LEAD_PACKETS:
            return False
        # To run dry for the sake of the lead would make an underrun where there need be none.
        can_spare = speech.at_rest or speech.available >= self._packet + self._fade
        return not self._ahead or (self._flowing and can_spare)

    def _send(self, samples: Samples, speech: SpeechBuffer) -> None:
        self._ahead.append(packet := self._pack(samples))
        self._piece.append(packet)
        self._unmarked_packets += 1
        is_marked = self._unmarked_packets >= _PACKETS_PER_MARK or not self._flowing
        self._unplayed.append(_Sent(speech.place, self._last_mark + 1, is_marked))
        if is_marked:
            self._mark()

    def _flush(self) -> None:
        if self._piece:
            self._leg.play(np.concatenate(self._piece))
            self._piece.clear()

    def _mark(self) -> None:
        self._flush()
        self._last_mark += 1
        self._unmarked_packets = 0
        self._leg.mark(self._last_mark)

    def _follow_marks(self, speech: SpeechBuffer) -> None:
        """Between two marks the clock counts, but it never passes one that has not come back."""
        if self._leg.returned_mark > self._returned_mark:
            self._returned_mark, self._returns_marks = self._leg.returned_mark, True
            self._waited_packets = 0
        has_moved = False
        while len(self._unplayed) > len(self._ahead):
            sent = self._unplayed[0]
            in_doubt = self._returns_marks and sent.mark > self._returned_mark
            if in_doubt and (has_moved or sent.is_marked):
                self._waited_packets += 1
                self._returns_marks = self._waited_packets < TIMEOUT_PACKETS
                return
            speech.far_place, has_moved = self._unplayed.popleft().place, True
