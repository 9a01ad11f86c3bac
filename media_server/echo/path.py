"""What is known of the way by which our voice comes back: how late, and how loud at each pitch."""

import numpy as np
from numpy.typing import NDArray

from media_server.call.leg import CALLER_RATE
from media_server.echo.ring_buffer import RingBuffer
from media_server.echo.search import DelayEstimate
from media_server.echo.spectra import BINS, FAINT, STEP, heard_power, sent_power

# How much of what has been learned is kept at each new estimate.
_MEMORY = 0.85
_NEIGHBOURS = np.hanning(9) / np.hanning(9).sum()
# An echo may be this many steps early or late,
_SLACK = 2
# and this many times stronger in a bin than expected, as a room rings at some pitches.
_MARGIN = 8
# What is over that, averaged across the bins, is the caller once it reaches this.
_CALLER_DB = 0.3
# More than jitter: the caller has sent nothing for a while, or held-up packets have come at once.
_SLIP = CALLER_RATE // 10


class EchoPath:
    def __init__(self, sent: RingBuffer, heard: RingBuffer, estimate: DelayEstimate) -> None:
        self._sent, self._heard = sent, heard
        self._first_seen_at = heard.end
        self._weights = self._log_gains = np.zeros(len(BINS))
        self.learn(estimate)

    @property
    def age_samples(self) -> int:
        return self._heard.end - self._first_seen_at

    @property
    def lag(self) -> int:
        """The last estimate, corrected if one ring buffer has since run on without the other."""
        slip = self._sent.end - self._heard.end - self._skew
        return self._lag - slip if abs(slip) > _SLIP else self._lag

    def agrees(self, estimate: DelayEstimate) -> bool:
        return abs(estimate.lag - self.lag) <= (_SLACK + 1) * STEP

    def learn(self, estimate: DelayEstimate) -> None:
        """Averages logarithms where our voice is strong, so that the caller's sways it little."""
        self._lag, self._skew = estimate.lag, self._sent.end - self._heard.end
        weights = np.sqrt(estimate.sent)
        log_gains = weights * np.log((estimate.heard + 1) / (estimate.sent + 1))
        self._weights = _MEMORY * self._weights + _blur(weights.sum(0))
        self._log_gains = _MEMORY * self._log_gains + _blur(log_gains.sum(0))
        self._gain = np.exp(self._log_gains / (self._weights + 1))
        quietest = heard_power(self._heard, 24).reshape(-1, 4, len(BINS)).mean(1).min(0)
        self._background = _blur(quietest)

    def callers_share(self) -> NDArray[np.float64] | None:
        """Of each bin in the latest 48 ms. None if they are all echo and background."""
        position = self._heard.end - self.lag + _SLACK * STEP
        echo = sent_power(self._sent, position, 2 * _SLACK + 3).max(0) * self._gain
        # Codecs and loudspeakers spread a little of a loud sound over the whole spectrum.
        bound = _MARGIN * (echo + 3e-4 * echo.max() + self._background) + FAINT
        over = np.maximum(heard_power(self._heard, 2).mean(0) / bound, 1)
        return 1 - 1 / over if 10 * np.log10(over).mean() >= _CALLER_DB else None

    def fullness(self) -> float | None:
        """The power heard in the last 128 ms over that of the echo that was due, if any was."""
        due = (sent_power(self._sent, self._heard.end - self.lag, 13) * self._gain).mean()
        return float(heard_power(self._heard, 7).mean() / due) if due > FAINT else None


def _blur(spectrum: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.convolve(spectrum, _NEIGHBOURS, "same")
