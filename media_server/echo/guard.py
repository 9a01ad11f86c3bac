"""Decides whether a line echoes, and only then does anything about it.

A sound that is much like our voice makes a path suspected, and what such a path explains is
discounted. One that keeps being seen is found, and gets a canceller. No other line does, since
AEC3 mutes a caller who has no echo.
"""

import numpy as np

from media_server.call.leg import CALLER_RATE, PACKET_S
from media_server.echo.canceller import Canceller
from media_server.echo.path import EchoPath
from media_server.echo.ring_buffer import RingBuffer
from media_server.echo.search import DelayEstimate, search
from sayline_core.audio.pcm import Pcm
from sayline_core.audio.resampling import CubicResampler

_MS = CALLER_RATE // 1000
_PACKET = round(CALLER_RATE * PACKET_S)
# On a line with no echo, what was sent is seldom needed, and costs less to resample in bulk.
_MAX_PENDING_PACKETS = 25
# A packet with no sample above this gives no echo to speak of.
_AUDIBLE = 200
# How long after our voice its echo may still be ringing.
_REACH = 1000 * _MS
_WATCH_EVERY = 128 * _MS
# Calls of `explains_sound` this close together are about one sound.
_SAME_SOUND = 200 * _MS
# A quarter of a second; and half of that, for an echo that has only just begun or moved.
_FRAMES, _FEW_FRAMES = 15, 7

# The similarity that counts as echo: at a delay where echo has been seen; at any delay, if echo is
# suspected; and if it is not. With lower values, more callers would be taken for echo by chance.
_FAMILIAR, _LIKELY, _CLEAR = 0.8, 0.95, 1.25
# A line is on trial until this much of our voice has brought no echo. One whose echo has gone may
# only be muted, and is tried for longer.
_TRIAL, _RETRIAL = 1500 * _MS, 10_000 * _MS
# A similarity by chance is over sooner than this.
_PROOF = 250 * _MS
# A found path is given up once it has been missed this often: in quiet, or under other sound.
_QUIET_MISSES, _MASKED_MISSES = 3, 24


class EchoGuard:
    """One for each call. No I/O, no clock: the order and the lengths of its inputs are its time."""

    def __init__(self, sent_rate: int) -> None:
        self._resampler = CubicResampler(round(sent_rate * PACKET_S), _PACKET)
        self._sent, self._heard = RingBuffer(1300 * _MS), RingBuffer(500 * _MS)
        self._path: EchoPath | None = None
        self._canceller: Canceller | None = None
        self._pending: list[Pcm] = []
        self._since_voice = _REACH
        self._asked_at = self._watched_at = -_REACH  # positions in the heard audio
        self._unexplained = 0  # windows of the present sound since the last that was echo
        self._trial_left = _TRIAL
        self._doubt = 0.0

    @property
    def found(self) -> bool:
        """Whether the line is known to echo."""
        return self._canceller is not None

    @property
    def suspected(self) -> bool:
        """Whether the line may echo: a path has been seen, or too little has been sent to tell."""
        return self._path is not None or self._trial_left > 0

    def sent(self, packet: Pcm) -> None:
        """Each 20 ms that goes to the caller, silence too, at `sent_rate`. It is not copied."""
        self._since_voice = 0 if packet[packet.argmax()] > _AUDIBLE else self._since_voice + _PACKET
        self._pending.append(packet)
        if self._path or len(self._pending) >= _MAX_PENDING_PACKETS:
            self._record_sent()

    def clean(self, pcm: Pcm) -> Pcm:
        """The caller's audio at `CALLER_RATE`, as it arrives. Untouched unless echo is `found`."""
        self._heard.record(pcm)
        if self._canceller and self._path:
            pcm = self._canceller.cancel(pcm, self._path)
        due = self._heard.end - self._watched_at >= _WATCH_EVERY
        if due and self.suspected and self._spoke_within(_REACH):
            self._watch()
        return pcm

    def explains_sound(self) -> bool:
        """Whether the last 32 ms that `clean` gave are echo and nothing more.

        Asked only when the detector has taken them for speech.
        """
        self._unexplained = self._unexplained + 1 if self._is_sounding else 1
        self._asked_at = self._heard.end
        explained = self._spoke_within(_REACH) and self._explain()
        if explained:
            self._unexplained = 0
        return explained

    @property
    def _is_sounding(self) -> bool:
        return self._heard.end - self._asked_at < _SAME_SOUND

    def _spoke_within(self, samples: int) -> bool:
        return self._since_voice < samples

    def _record_sent(self) -> None:
        if self._pending:
            self._sent.record(self._resampler.resample(np.concatenate(self._pending)))
            self._pending.clear()

    def _explain(self) -> bool:
        if self.found and self._path and self._path.callers_share() is None:
            return True
        for frames, min_similarity in self._searches():
            estimate = self._search(frames, min_similarity)
            if estimate and EchoPath(self._sent, self._heard, estimate).callers_share() is None:
                self._accept(estimate)
                return True
        return False

    def _searches(self) -> list[tuple[int, float]]:
        """The searches to run now, as frames and minimum similarity. A search is expensive."""
        if self.suspected and self._unexplained <= 8:
            # Where echo has been found, its delay or its volume may have changed.
            return [(_FRAMES, _LIKELY)] + [(_FEW_FRAMES, _LIKELY)] * self.found
        # Just before a sound may pause the voice, just before it ends it, and then now and again.
        if self._unexplained <= 2:
            return [(_FEW_FRAMES, _CLEAR)]
        if self._unexplained == 6:
            return [(_FEW_FRAMES, _LIKELY)]
        return [(_FRAMES, _LIKELY)] if self._unexplained % 32 == 7 else []

    def _search(self, frames: int, min_similarity: float) -> DelayEstimate | None:
        self._record_sent()
        estimate = search(self._sent, self._heard, frames)
        if estimate and self._path and self._path.agrees(estimate):
            min_similarity = _FAMILIAR
        return estimate if estimate and estimate.similarity >= min_similarity else None

    def _accept(self, estimate: DelayEstimate) -> None:
        if self._path and self._path.agrees(estimate):
            self._path.learn(estimate)
            self._doubt = 0
            proved = self._path.age_samples >= _PROOF and estimate.similarity >= _LIKELY
            if proved and not self.found:
                self._canceller = Canceller(self._sent, self._heard, self._path.lag)
        elif not self.found or estimate.similarity >= _CLEAR:
            self._path = EchoPath(self._sent, self._heard, estimate)

    def _watch(self) -> None:
        """Search at intervals, as a faint echo may last a while before it is taken for speech."""
        self._watched_at = self._heard.end
        if self._spoke_within(_WATCH_EVERY):
            # Time counts for less while the caller's voice may be hiding an echo.
            self._trial_left -= _WATCH_EVERY // (2 if self._is_sounding else 1)
        if estimate := self._search(_FRAMES, _LIKELY):
            self._accept(estimate)
        elif self._path and not self.found:
            self._path, self._trial_left = None, max(self._trial_left, _PROOF)
        elif self._path and (fullness := self._path.fullness()) is not None:
            self._doubt += 1 / (_QUIET_MISSES if fullness < 0.1 else _MASKED_MISSES)
            if self._doubt >= 1:
                self._path = self._canceller = None
                self._trial_left = _RETRIAL
