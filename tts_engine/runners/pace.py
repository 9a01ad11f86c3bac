"""Whether another engine is keeping up, by the tokens that it has given. No clock."""

from collections.abc import Hashable

# Speech takes 82 tokens a second. The tenth on top is what lets a stream build up a lead.
_NEEDED_PER_S = 1.1 * 82
# Long enough to average over a server that sends its tokens in bursts.
_WINDOW_S = 0.5
# Far more than reading a prompt takes, so the request is in a queue.
_LONG_WAIT_S = 1.0


class TokenPace:
    """It judges by present requests alone, so an engine that is left idle is trusted again."""

    def __init__(self) -> None:
        # The time and the token count at which each request's window began.
        self._windows: dict[Hashable, tuple[float, int]] = {}
        self._queued: set[Hashable] = set()
        self._slow: set[Hashable] = set()
        self._fast: set[Hashable] = set()

    @property
    def keeping_up(self) -> bool:
        """A few slow requests among many say more about one replica than about the cluster."""
        return not self._queued and len(self._slow) <= len(self._fast)

    def note(self, request: Hashable, tokens: int, now: float) -> None:
        """A request has had this many tokens so far. Call it several times a second."""
        began, tokens_then = self._windows.setdefault(request, (now, tokens))
        if not tokens:
            if now - began >= _LONG_WAIT_S:
                self._queued.add(request)
        elif not tokens_then:  # the wait for the first token is no part of the rate
            self._queued.discard(request)
            self._windows[request] = now, tokens
        elif now - began >= _WINDOW_S:
            is_fast = tokens - tokens_then >= _NEEDED_PER_S * (now - began)
            (self._slow if is_fast else self._fast).discard(request)
            (self._fast if is_fast else self._slow).add(request)
            self._windows[request] = now, tokens

    def forget(self, request: Hashable) -> None:
        self._windows.pop(request, None)
        for verdict in (self._queued, self._slow, self._fast):
            verdict.discard(request)
