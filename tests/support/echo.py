"""A call with no network and no clock: real Opus both ways, a room, Silero and the listener."""

import numpy as np

from media_server.audio.opus import OpusDecoder, OpusEncoder
from media_server.turns.detector import TurnAction
from media_server.turns.listener import Listener, ListenerConfig
from sayline_core.audio.resampling import resample
from sayline_core.tasks import Tasks
from tts_engine.engine.backend import Job
from tts_engine.interface import Sampling
from tts_engine.text import Piece


def spoken(piper, text, voice):
    """At 16 kHz and -20 dBFS, starting with the first sound."""
    job = Job(Piece(text, 0), voice, Sampling())
    piper.start(job)
    progress = piper.step([job])
    while not progress[-1].done:
        progress += piper.step([job])
    pcm = resample(np.concatenate([p.pcm for p in progress]), 22050, 16000)
    pcm = pcm[np.argmax(np.abs(pcm) > 300) :]
    return (pcm * (3277 / pcm.std())).clip(-32768, 32767).astype(np.int16)


def packets(pcm, size=320):
    return np.pad(pcm, (0, -len(pcm) % size)).reshape(-1, size)


class Conversation:
    """`room` may be changed at any time. The voice keeps still while the listener says so."""

    def __init__(self, silero, voice, room=None, *, rate=24000, jitter_packets=0, dtx=False):
        self.room = room
        self.events, self.actions = [], []
        self.listener = Listener(
            ListenerConfig(silero),
            rate,
            Tasks(print),
            emit=self.events.append,
            act=self.actions.append,
            is_interruptible=lambda: True,
            voice_position=lambda: None,
        )
        self.guard = self.listener.echo
        self.now_ms = 0
        self.paused_at_ms = None
        self._voice = iter(packets(resample(voice, 16000, rate), rate // 50))
        self._silence = np.zeros(rate // 50, np.int16)
        self._down = OpusEncoder(rate), OpusDecoder()
        self._up = OpusEncoder(16000), OpusDecoder()
        self._chance = np.random.default_rng(0)
        self._jitter_packets, self._dtx = jitter_packets, dtx
        self._in_flight = []
        self._quiet_packets = 0

    @property
    def undisturbed(self):
        return not (self.actions or self.events)

    def wait(self, seconds):
        self.talk(np.zeros(round(seconds * 16000), np.int16))

    def talk(self, pcm):
        """Gives how long the voice took to stop, in ms, if it did."""
        began_ms = self.now_ms
        for packet in packets(pcm):
            self._step(packet)
        return self.paused_at_ms and self.paused_at_ms - began_ms

    def _step(self, speech):
        still = self.listener.detector.paused or TurnAction.INTERRUPT in self.actions
        sent = self._silence if still else next(self._voice, self._silence)
        self.guard.sent(sent)
        self.listener.tick()
        played = _through(self._down, sent)
        sound = speech + self._chance.normal(0, 10, 320)
        sound += self.room.reflect(played) if self.room else 0
        self._quiet_packets = self._quiet_packets + 1 if sound.std() < 20 else 0
        if not (self._dtx and self._quiet_packets > 10):
            due_ms = self.now_ms + 20 * self._chance.integers(self._jitter_packets + 1)
            pcm = sound.clip(-32768, 32767).astype(np.int16)
            self._in_flight.append((due_ms, _through(self._up, pcm)))
        while self._in_flight and self._in_flight[0][0] <= self.now_ms:
            self.listener.hear(self._in_flight.pop(0)[1])
        self.now_ms += 20
        if self.listener.detector.paused and self.paused_at_ms is None:
            self.paused_at_ms = self.now_ms


def _through(codec, pcm):
    encoder, decoder = codec
    return decoder.decode(encoder.encode(pcm))
