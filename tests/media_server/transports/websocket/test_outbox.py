import asyncio

import pytest
from aiohttp import WSCloseCode

from media_server.transports.websocket.outbox import Outbox
from tests.support.doubles import until


class SlowSocket:
    """Takes one frame for each permit."""

    def __init__(self):
        self.permits = asyncio.Semaphore(0)
        self.frames, self.close_code, self.is_lost = [], None, False

    async def send_str(self, frame):
        await self.permits.acquire()
        if self.is_lost:
            raise ConnectionResetError
        self.frames.append(frame)

    async def close(self, code, **_):
        self.close_code = self.close_code or code


async def test_a_send_waits_for_its_own_frame_and_not_for_later_ones():
    outbox, socket = Outbox(), SlowSocket()
    async with outbox.writing_to(socket):
        first, second = [asyncio.create_task(outbox.send(frame)) for frame in "ab"]
        socket.permits.release()
        await asyncio.wait_for(first, 5)
        assert socket.frames == ["a"] and not second.done()
        socket.is_lost = True
        socket.permits.release()
        with pytest.raises(ConnectionError):
            await asyncio.wait_for(second, 5)


async def test_a_peer_that_takes_no_frame_in_time_is_cut_off():
    outbox, socket = Outbox(send_timeout_s=0.01), SlowSocket()
    async with outbox.writing_to(socket):
        outbox.put("a")
        assert await until(lambda: socket.close_code) == WSCloseCode.POLICY_VIOLATION


async def test_a_bug_in_the_handler_closes_the_socket_after_what_was_queued():
    outbox, socket = Outbox(), SlowSocket()
    socket.permits.release()
    with pytest.raises(ZeroDivisionError):
        async with outbox.writing_to(socket):
            outbox.put("a")
            raise ZeroDivisionError
    assert (socket.frames, socket.close_code) == (["a"], WSCloseCode.INTERNAL_ERROR)
