"""A SIP phone that sends what it is told to, and shares no code with the server's stack."""

import asyncio
import re
import secrets
import struct
from dataclasses import dataclass

import numpy as np

from media_server.audio.g711 import ALAW, MULAW
from tests.support.doubles import until

LAWS = {0: MULAW, 8: ALAW}
EVENT_TYPE = 96


class Socket(asyncio.DatagramProtocol):
    @classmethod
    async def open(cls, host="127.0.0.1", port=0):
        loop = asyncio.get_running_loop()
        transport, self = await loop.create_datagram_endpoint(cls, local_addr=(host, port))
        self.send, self.close = transport.sendto, transport.close
        self.port = transport.get_extra_info("sockname")[1]
        return self

    def __init__(self):
        self.got = []

    def datagram_received(self, data, addr):
        self.got.append(data)


@dataclass
class Message:
    text: str

    def __getitem__(self, name):
        return ", ".join(re.findall(rf"^{name}: (.*)\r$", self.text, re.M | re.I))

    @property
    def kind(self):
        """A request's method, or a response's status."""
        first, second = self.text.split()[:2]
        return int(second) if first == "SIP/2.0" else first

    @property
    def body(self):
        return self.text.partition("\r\n\r\n")[2]


class Phone:
    rate = 8000

    @classmethod
    async def open(cls, server_port, host="127.0.0.1"):
        self = cls()
        self.host, self.server = host, ("127.0.0.1", server_port)
        self.sip = await Socket.open(host)
        while True:  # it must have the next port too, since reports go there
            self.rtp = await Socket.open(host)
            try:
                self.rtcp = await Socket.open(host, self.rtp.port + 1)
                break
            except OSError:
                self.rtp.close()
        self.uri = f"sip:+15550100@{host}:{self.sip.port}"
        self.call_id, self.sender = secrets.token_hex(8), f'"A, B" <{self.uri}>;tag=phone'
        self.receiver = "<sip:desk@127.0.0.1>"
        self.law = self.number = self.packets = self.ticks = 0
        self.ssrc = 7
        self._taken = set()
        return self

    def unplug(self):
        for each in (self.sip, self.rtp, self.rtcp):
            each.close()

    def sdp(self, types="0 8", way="sendrecv", host=None):
        return (
            f"v=0\r\no=- 1 {self.number} IN IP4 {self.host}\r\ns=-\r\n"
            f"c=IN IP4 {host or self.host}\r\nt=0 0\r\n"
            f"m=audio {self.rtp.port} RTP/AVP {types} {EVENT_TYPE}\r\n"
            f"a=rtpmap:{EVENT_TYPE} telephone-event/8000\r\na=ptime:30\r\na={way}\r\n"
        )

    def compose(self, method, body="", headers=(), branch=None):
        self.number += method not in ("ACK", "CANCEL")
        branch = branch or f"z9hG4bK{secrets.token_hex(4)}"
        lines = [
            f"{method} sip:desk@127.0.0.1 SIP/2.0",
            f"Via: SIP/2.0/UDP {self.host}:{self.sip.port};branch={branch}",
            f"From: {self.sender}",
            f"To: {self.receiver}",
            f"Call-ID: {self.call_id}",
            f"CSeq: {self.number} {method}",
        ]
        return self._whole([*lines, *headers], body)

    def send(self, data):
        self.sip.send(data, self.server)

    def all(self, kind):
        return [m for data in self.sip.got if (m := Message(data.decode())).kind == kind]

    async def next(self, wanted):
        """The first message not yet taken that is of this kind, or that passes this test."""

        def find():
            for index, data in enumerate(self.sip.got):
                message = Message(data.decode())
                fits = wanted(message) if callable(wanted) else message.kind == wanted
                if fits and index not in self._taken:
                    self._taken.add(index)
                    return message
            return None

        return await until(find)

    async def ask(self, method, body="", **more):
        self.send(self.compose(method, body, **more))
        cseq = f"{self.number} {method}"
        return await self.next(lambda m: m["CSeq"] == cseq and isinstance(m.kind, int))

    async def invite(self, sdp=None, answer="", ack=True, **more):
        response = await self.ask("INVITE", self.sdp() if sdp is None else sdp, **more)
        if response.kind == 200:
            self.receiver = response["To"]
            self._aim(response)
            if ack:
                self.send(self.compose("ACK", answer))
        return response

    def respond(self, request, status, body="", headers=()):
        to = request["To"] if "tag=" in request["To"] else request["To"] + ";tag=phone"
        if request.kind == "INVITE":
            self.call_id, self.sender, self.receiver = request["Call-ID"], to, request["From"]
            self._aim(request)
        copied = [f"{name}: {request[name]}" for name in ("Via", "From", "Call-ID", "CSeq")]
        self.send(self._whole([f"SIP/2.0 {status} So", *copied, f"To: {to}", *headers], body))

    def packet(self, kind, payload, marker=False):
        self.packets += 1
        first = (0x80, kind | marker << 7, self.packets % 2**16, self.ticks, self.ssrc)
        return struct.pack("!BBHLL", *first) + payload

    async def talk(self, pcm, through=None):
        for start in range(0, len(pcm), 160):
            payload = LAWS[self.law].encode(pcm[start : start + 160])
            (through or self.rtp).send(self.packet(self.law, payload), self.media)
            self.ticks += 160
            await asyncio.sleep(0.001)

    async def press(self, digit):
        key = "0123456789*#".index(digit)
        for flags, ticks in [(10, 160), (10, 320), *[(0x8A, 480)] * 3]:
            payload = struct.pack("!BBH", key, flags, ticks)
            self.rtp.send(self.packet(EVENT_TYPE, payload, marker=ticks == 160), self.media)
        self.ticks += 480

    @property
    def audio(self):
        pieces = (LAWS[data[1] & 127].decode(data[12:]) for data in self.rtp.got)
        return np.concatenate([np.zeros(0, np.int16), *pieces])

    async def close(self):
        await self.ask("BYE")

    def _aim(self, message):
        self.media = "127.0.0.1", int(re.search(r"m=audio (\d+)", message.body)[1])

    def _whole(self, lines, body):
        lines += [f"Contact: <sip:line@{self.host}:{self.sip.port}>"]
        lines += ["Content-Type: application/sdp"] if body else []
        return "\r\n".join([*lines, f"Content-Length: {len(body)}", "", body]).encode()
