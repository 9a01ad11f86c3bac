"""Continuous batching: clips join the decoder's next pass as they come, and leave when done.

A pass reads all of the weights, which takes far longer than computing one more row with them.
"""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, TypeVar

from sayline_core.audio.pcm import Samples
from stt_engine.nn.decoder import Feed

_T = TypeVar("_T")
# It yields what to feed the decoder, is sent the logits, and returns its result.
Decoding = Generator[Feed, Samples, _T]


@dataclass(eq=False)
class _Member:
    decoding: Decoding[Any]
    feed: Feed
    result: Future[Any] = field(default_factory=Future)


class Batcher:
    def __init__(self, step: Callable[[Sequence[Feed]], list[Samples]]) -> None:
        self._step = step
        # There is one for each thread that waits in `run`.
        self._members: list[_Member] = []
        self._thread = ThreadPoolExecutor(1)

    def run(self, decoding: Decoding[_T]) -> _T:
        member = _Member(decoding, next(decoding))
        self._members.append(member)
        self._thread.submit(self._work)
        result: _T = member.result.result()
        return result

    def _work(self) -> None:
        while batch := self._members[:]:
            try:
                logits = self._step([member.feed for member in batch])
            except Exception as error:
                for member in batch:
                    self._leave(member).set_exception(error)
                continue
            for member, own in zip(batch, logits, strict=True):
                try:
                    member.feed = member.decoding.send(own)
                except StopIteration as end:
                    self._leave(member).set_result(end.value)
                except Exception as error:
                    self._leave(member).set_exception(error)

    def _leave(self, member: _Member) -> Future[Any]:
        self._members.remove(member)
        return member.result
