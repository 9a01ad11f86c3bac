"""How many requests each key, and each token, has made this minute."""

from collections import Counter

from sayline_core.errors import ApiError
from sayline_core.shared_counters import FIRST_KEY, SharedCounters

# A page makes a handful for each call, and one for each candidate that it trickles.
TOKEN_REQUESTS = 300
# A cell holds both the minute and its count, so that no process ever sees one without the other.
_MINUTE = 1 << 32


class RateLimited(ApiError):
    def __init__(self, whose: str, limit: int, now: float) -> None:
        super().__init__("rate_limited", f"{whose} may make {limit} requests a minute")
        self.retry_after_s = 60 - int(now) % 60


class RateLimiter:
    def __init__(self, limit: int, counters: SharedCounters) -> None:
        self._limit = limit
        self._counters = counters
        self._tokens: Counter[str] = Counter()
        self._tokens_minute = 0

    def count_key(self, index: int, now: float) -> None:
        start, column = int(now // 60) * _MINUTE, FIRST_KEY + index
        counts = [max(cell - start, 0) % _MINUTE for cell in self._counters.column(column)]
        if sum(counts) >= self._limit:
            raise RateLimited("a key", self._limit, now)
        self._counters.set(column, start + counts[self._counters.row] + 1)

    def count_token(self, id: str, now: float) -> None:
        """A token has its own limit, or one visitor could use up its key's for everyone."""
        if self._tokens_minute != (minute := int(now // 60)):
            self._tokens_minute, self._tokens = minute, Counter()
        self._tokens[id] += 1
        if self._tokens[id] > TOKEN_REQUESTS:
            raise RateLimited("a token", TOKEN_REQUESTS, now)
