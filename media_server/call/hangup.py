"""The end of a call after a `hangup` message, which waits for the goodbye to be heard."""

from media_server.playout.speech_queue import SpeechQueue
from media_server.turns.intents import is_farewell
from media_server.turns.listener import Listener

# After a goodbye, the far end's jitter buffer gets this many packets' time to play it out.
_LINGER_PACKETS = 15


class PendingHangup:
    """`by_agent`: whether it was sent for the agent, which can answer a caller who goes on."""

    def __init__(self, speech_queue: SpeechQueue, listener: Listener, *, by_agent: bool) -> None:
        self._speech_queue = speech_queue
        self._listener = listener
        self._linger_packets = _LINGER_PACKETS
        can_be_interrupted = speech_queue.interruptible and listener.detector.settings.barge_in
        self._is_tentative = by_agent and can_be_interrupted

    def is_withdrawn_by(self, words: str) -> bool:
        return self._is_tentative and bool(words) and not is_farewell(words)

    def tick(self) -> bool:
        """One packet time has passed. Returns whether the call is to end now."""
        listener = self._listener
        may_go_on = self._is_tentative and (listener.busy or listener.detector.sound_age_ms)
        if may_go_on or not self._speech_queue.idle:
            return False
        self._linger_packets -= 1
        if not self._linger_packets:
            listener.finish()
        return self._linger_packets <= 0 and not listener.busy
