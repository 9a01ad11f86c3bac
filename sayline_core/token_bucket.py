"""A token bucket."""


class TokenBucket:
    """Grows by `rate` a second, up to `most`, which is also what it starts with."""

    def __init__(self, rate: float, most: float) -> None:
        self._rate = rate
        self._most = self._left = most
        self._counted_at = -float("inf")

    def spend(self, amount: float, now: float) -> bool:
        """Spends nothing, and says so, if there is not enough."""
        self._left = min(self._left + (now - self._counted_at) * self._rate, self._most)
        self._counted_at = now
        if self._left < amount:
            return False
        self._left -= amount
        return True
