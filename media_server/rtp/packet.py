"""The RTP packet and its parser (RFC 3550, section 5.1)."""

import struct
from dataclasses import dataclass

HEADER = struct.Struct("!BBHLL")
# The bits of the first byte, and then of the second.
VERSION, _PADDED, EXTENDED = 0x80, 0x20, 0x10
MARKER = 0x80


@dataclass(slots=True)
class Packet:
    payload_type: int = 0
    marker: bool = False
    sequence_number: int = 0
    timestamp: int = 0
    ssrc: int = 0
    payload: bytes = b""


def is_rtcp(data: bytes) -> bool:
    """Tells RTCP from RTP by the second byte (RFC 5761, section 4)."""
    return len(data) >= 2 and 192 <= data[1] <= 208


def parse_packet(data: bytes) -> Packet:
    """Steps over the header's extensions, which aiortc's parser spends most of its time on.

    Raises `struct.error` or `ValueError` if the data is not RTP. If the lengths in the header are
    wrong, the packet has no payload.
    """
    flags, kind, number, timestamp, ssrc = HEADER.unpack_from(data)
    if flags & 0xC0 != VERSION:
        raise ValueError("the version is not 2")
    start = HEADER.size + 4 * (flags & 15)
    if flags & EXTENDED:
        start += 4 + 4 * int.from_bytes(data[start + 2 : start + 4])
    end = max(len(data) - data[-1], 0) if flags & _PADDED else None
    return Packet(kind & 127, kind >= MARKER, number, timestamp, ssrc, data[start:end])


def wrapped(difference: int, bits: int) -> int:
    """The difference between two counters that wrap, taken the short way round."""
    half = 1 << (bits - 1)
    return (difference + half) % (2 * half) - half
