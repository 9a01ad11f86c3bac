"""A call that a group's member owns, and that another member gets if this one is lost."""

import time

import aiohttp

from sayline.client.call import Call
from sayline.client.errors import ENDED, Error
from sayline.client.types import Event

# The server gives up on an owner only after twice this long without a message.
_CONFIRMED_FOR_S = 3.0


class OwnedCall(Call):
    """A successor gets an input again, unless the event after it has been asked for."""

    def __init__(self, id: str, socket: aiohttp.ClientWebSocketResponse) -> None:
        super().__init__(id, socket)
        self._handled = self._committed = 0

    async def __anext__(self) -> Event:
        if self._handled > self._committed:
            await self._commit()
        event = await super().__anext__()
        seq = event.get("seq")
        if seq or event["type"] == "agent.tool_call":
            try:
                await self._confirm_ownership()
            except BaseException:
                self._events.appendleft(event)
                raise
        if isinstance(seq, int):
            self._handled = seq
        return event

    async def _confirm_ownership(self) -> None:
        """A process that wakes from a freeze still reads what its successor has dealt with."""
        while True:
            asked_at = time.monotonic()
            await self._commit()
            if time.monotonic() - asked_at < _CONFIRMED_FOR_S:  # or the answer is itself stale
                return

    async def _commit(self) -> None:
        seq = self._handled
        try:
            await self._send("commit", seq=seq)
        except Error as error:
            if error.code not in ENDED:
                await self._socket.close()  # so that another member gets the call
                raise
        self._committed = seq
