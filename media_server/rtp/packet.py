"""What we need of an RTP packet (RFC 3550, section 5.1)."""

import struct
from dataclasses import dataclass

_HEADER = struct.Struct("!BBHLL")
_PADDED, _EXTENDED = 0x20, 0x10
MARKER = 0x80


@dataclass(slots=True)
class Packet:
    payload_type: int = 0
    marker: bool = False
    sequence_number: int = 0
    timestamp: int = 0
    ssrc: int = 0
    payload: bytes = b""


def parse_packet(data: bytes) -> Packet:
    """Steps over the header's extensions, which aiortc's parser spends most of its time on.

    Raises `struct.error` if there is no header. If its lengths are wrong, there is no payload.
    """
    flags, kind, number, timestamp, ssrc = _HEADER.unpack_from(data)
    start = _HEADER.size + 4 * (flags & 15)
    if flags & _EXTENDED:
        start += 4 + 4 * int.from_bytes(data[start + 2 : start + 4])
    end = max(len(data) - data[-1], 0) if flags & _PADDED else None
    return Packet(kind & 127, kind >= MARKER, number, timestamp, ssrc, data[start:end])


def wrapped(difference: int, bits: int) -> int:
    """The difference between two counters that wrap, taken the short way round."""
    half = 1 << (bits - 1)
    return (difference + half) % (2 * half) - half
