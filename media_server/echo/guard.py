"""Decides whether a line echoes, and only then does anything about it.

A sound that is much like our voice makes a path suspected, and from then on what that path explains
is discounted. One that keeps being seen is found, and gets a canceller. AEC3 is given no other
line, since it mutes a caller who has no echo.
"""

import soxr

from media_server.echo.canceller import Canceller
from media_server.echo.path import Path
from media_server.echo.search import Sighting, search
from media_server.echo.tape import Tape
from media_server.leg import CALLER_RATE
from tts_engine.interface import Pcm

_MS = CALLER_RATE // 1000
# A packet with no sample above this gives no echo to speak of.
_AUDIBLE = 200
# How long after our voice its echo may still be ringing.
_REACH = 1000 * _MS
_WATCH_EVERY = 128 * _MS
# A quarter of a second. And a half of that, for an echo that has only just begun or moved.
_FRAMES, _FEW_FRAMES = 15, 7

# The likeness that it takes: at the delay already known; at any, on a line that is on trial; at
# any, on any line. Unrelated speech reaches the last about once in a thousand searches.
_FAMILIAR, _LIKELY, _CLEAR = 0.8, 0.95, 1.25
# A line is on trial until this much of our voice has brought no echo. One that has had an echo may
# only be muted, and is tried for longer.
_TRIAL, _RETRIAL = 1500 * _MS, 10_000 * _MS
# Chance likenesses are over sooner than this.
_PROOF = 250 * _MS
# A found path is given up when it has been missed this often: in quiet, or under other sound.
_QUIET_MISSES, _MASKED_MISSES = 3, 24
# Questions this close together are about one sound.
_SAME_SOUND = 200 * _MS


class EchoGuard:
    """One for each call. No I/O, no clock: the order and the lengths of its inputs are its time."""

    def __init__(self, sent_rate: int) -> None:
        # The better qualities hold back as much as 120 ms, by when the echo may be here.
        self._resampler = soxr.ResampleStream(sent_rate, CALLER_RATE, 1, "int16", "QQ")
        self._sent, self._heard = Tape(1300 * _MS), Tape(500 * _MS)
        self._path: Path | None = None
        self._canceller: Canceller | None = None
        self._spoke_at = self._asked_at = self._watched_at = -_REACH
        self._questions = 0
        self._trial_left = _TRIAL
        self._doubt = 0.0

    @property
    def found(self) -> bool:
        """Whether the line is known to echo."""
        return self._canceller is not None

    def sent(self, packet: Pcm) -> None:
        """Each 20 ms that goes to the caller, silence too, at `sent_rate`."""
        self._sent.record(self._resampler.resample_chunk(packet))
        if packet.max(initial=0) > _AUDIBLE:
            self._spoke_at = self._sent.end

    def clean(self, pcm: Pcm) -> Pcm:
        """The caller's audio at `CALLER_RATE`, as it arrives. Untouched unless echo is `found`."""
        self._heard.record(pcm)
        if self._canceller and self._path:
            pcm = self._canceller.cancel(pcm, self._path.lag)
        due = self._heard.end - self._watched_at >= _WATCH_EVERY
        if due and self._is_wary and self._spoke_within(_REACH):
            self._watch()
        return pcm

    def explains_sound(self) -> bool:
        """Whether the last 32 ms that `clean` gave are echo and nothing more.

        Asked only when the detector has taken them for speech.
        """
        self._questions = self._questions + 1 if self._is_sounding else 1
        self._asked_at = self._heard.end
        if not self._spoke_within(_REACH):
            return False
        if self.found and self._path and self._path.explains_sound():
            return True
        # A search is dear, so on a clean line it is made just before a sound pauses the voice, just
        # before it ends it, and then now and again.
        if not (self._is_wary or self._questions in (2, 6) or self._questions % 16 == 0):
            return False
        for frames in (_FRAMES, _FEW_FRAMES):
            sighting = self._search(frames)
            if sighting and Path(self._sent, self._heard, sighting).explains_sound():
                self._believe(sighting)
                return True
            if not self.found and self._is_wary:
                break
        return False

    @property
    def _is_wary(self) -> bool:
        return self._path is not None or self._trial_left > 0

    @property
    def _is_sounding(self) -> bool:
        return self._heard.end - self._asked_at < _SAME_SOUND

    def _spoke_within(self, samples: int) -> bool:
        return self._sent.end - self._spoke_at < samples

    def _search(self, frames: int) -> Sighting | None:
        sighting = search(self._sent, self._heard, frames)
        if sighting is None:
            return None
        if self._path and self._path.agrees(sighting):
            least = _FAMILIAR
        else:
            least = _LIKELY if self._is_wary else _CLEAR
        return sighting if sighting.likeness >= least else None

    def _believe(self, sighting: Sighting) -> None:
        self._doubt = 0
        if self._path and self._path.agrees(sighting):
            self._path.learn(sighting)
        elif not self.found or sighting.likeness >= _CLEAR:
            self._path = Path(self._sent, self._heard, sighting)
        if (
            not self.found
            and self._path
            and self._path.age_samples >= _PROOF
            and sighting.likeness >= _LIKELY
        ):
            self._canceller = Canceller(self._sent, self._heard, self._path.lag)

    def _watch(self) -> None:
        """Unasked, since a faint echo may go on for some time before it is taken for speech."""
        self._watched_at = self._heard.end
        if self._spoke_within(_WATCH_EVERY):  # the caller's voice may be hiding one
            self._trial_left -= _WATCH_EVERY // (3 if self._is_sounding else 1)
        if sighting := self._search(_FRAMES):
            self._believe(sighting)
        elif not self.found:
            self._path = None
        elif self._path and (fullness := self._path.fullness()) is not None:
            self._doubt += 1 / (_QUIET_MISSES if fullness < 0.1 else _MASKED_MISSES)
            if self._doubt >= 1:
                self._path = self._canceller = None
                self._trial_left = _RETRIAL
