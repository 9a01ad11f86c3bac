"""Measures the server that it runs in. Only the standard library, as Pipecat's server uses it too.

It talks to the benchmark in lines of JSON: the server's URL first, and then, for each line that it
reads, the figures since the line before. The end of its input ends the process.
"""

import json
import os
import socket
import sys
import threading
import time
from array import array
from pathlib import Path
from typing import Any

_PACKET_S = 0.02


class _Window:
    def __init__(self) -> None:
        self.sent_at: dict[bytes, float] = {}
        self.errors_s = array("f")
        self.packets = 0
        self._began = time.monotonic()
        self._cpu_s = time.process_time()

    def note(self, ssrc: bytes) -> None:
        now = time.monotonic()
        if ssrc in self.sent_at:
            self.errors_s.append(abs(now - self.sent_at[ssrc] - _PACKET_S))
        self.sent_at[ssrc] = now
        self.packets += 1

    def figures(self) -> dict[str, float]:
        resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
        figures = {
            "seconds": time.monotonic() - self._began,
            "cpu_s": time.process_time() - self._cpu_s,
            "rss_bytes": resident_pages * os.sysconf("SC_PAGE_SIZE"),
            "packets": self.packets,
        }
        errors_s = sorted(self.errors_s) or [0.0]
        return figures | {"jitter_p99_s": errors_s[len(errors_s) * 99 // 100]}


def start_probe(url: str) -> None:
    window, sendto = _Window(), socket.socket.sendto

    def timed_sendto(udp: socket.socket, data: bytes, address: Any) -> int:
        if 128 <= data[0] < 192 and not 192 <= data[1] < 224:  # RTP, and not RTCP (RFC 5761)
            window.note(data[8:12])
        return sendto(udp, data, address)

    def answer() -> None:
        nonlocal window
        print(json.dumps(url), flush=True)
        for _ in sys.stdin:
            print(json.dumps(window.figures()), flush=True)
            window = _Window()
        os._exit(0)

    socket.socket.sendto = timed_sendto  # type: ignore[method-assign, assignment]
    threading.Thread(target=answer, daemon=True).start()
