"""Compares a call's audio clock with the caller's own. No I/O, no clock."""

from media_server.audio.opus import OPUS_RATE
from media_server.call.leg import PACKET_S
from media_server.rtp.packet import wrapped

_WINDOW_S = 10.0


class Drift:
    """Estimates clock drift from each window's least delay, since a packet is never early."""

    def __init__(self, seconds: float) -> None:
        self._window_s = min(_WINDOW_S, seconds / 3)
        self._first_at = 0.0
        self._last_rtp_time: int | None = None
        self._ticks = self._packets = 0
        self._min_delays_s: dict[int, float] = {}

    def add(self, at: float, rtp_time: int) -> None:
        if self._last_rtp_time is None:
            self._first_at, self._last_rtp_time = at, rtp_time
        self._ticks += wrapped(rtp_time - self._last_rtp_time, 32)
        self._last_rtp_time = rtp_time
        self._packets += 1
        window = int((at - self._first_at) / self._window_s)
        delay_s = at - self._first_at - self._ticks / OPUS_RATE
        self._min_delays_s[window] = min(delay_s, self._min_delays_s.get(window, delay_s))

    def figures(self) -> dict[str, float | None]:
        delays_s = list(self._min_delays_s.values())[:-1]  # the last may have only a few packets
        due = round(self._ticks / OPUS_RATE / PACKET_S) + bool(self._packets)
        return {
            "packets": self._packets,
            "skipped_packets": due - self._packets,
            "drift_ms": round(1000 * (delays_s[-1] - delays_s[0]), 1) if delays_s[1:] else None,
        }
