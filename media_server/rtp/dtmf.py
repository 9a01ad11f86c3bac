"""Keypad digits, from RFC 4733's telephone events. No I/O, no clock."""

from collections import deque

from media_server.rtp.packet import Packet

_DIGITS = "0123456789*#ABCD"
_EVENT_BYTES = 4
_ENDED = 0x80
# An event's duration has 16 bits. A key that is held for longer goes on under a new timestamp.
_NEARLY_FULL_TICKS = 0xE000
_REMEMBERED_EVENTS = 16


class DtmfDecoder:
    """A key press is sent as many packets with one timestamp. The first to come gives its digit."""

    def __init__(self) -> None:
        self._seen_events: deque[tuple[int, int]] = deque(maxlen=_REMEMBERED_EVENTS)
        self._long_held: int | None = None

    def digit_in(self, packet: Packet) -> str | None:
        if len(packet.payload) < _EVENT_BYTES or packet.payload[0] >= len(_DIGITS):
            return None
        key, flags = packet.payload[:2]
        event = packet.ssrc, packet.timestamp
        is_new = event not in self._seen_events
        is_press = is_new and (packet.marker or key != self._long_held)
        if is_new:
            self._seen_events.append(event)
        if event == self._seen_events[-1]:
            is_long = int.from_bytes(packet.payload[2:4]) >= _NEARLY_FULL_TICKS
            self._long_held = key if is_long and not flags & _ENDED else None
        return _DIGITS[key] if is_press else None
