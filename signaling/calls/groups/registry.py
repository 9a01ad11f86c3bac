"""The groups of one process. A member reaches every process, and each assigns its own calls."""

import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from aiohttp import web
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily
from prometheus_client.registry import Collector

from media_server.call.call import Call
from media_server.call.events import CallStarted, Event
from sayline_core.errors import ApiError
from signaling.calls.event_hub import Watcher
from signaling.calls.groups.group import Assignment, Group

logger = logging.getLogger(__name__)

MAX_GROUPS = 32
NAME_RULE = "takes 1 to 64 letters, digits, dots, hyphens and underscores"


def is_group_name(text: str) -> bool:
    return bool(re.fullmatch(r"[A-Za-z0-9._-]{1,64}", text))


class Groups(Collector):
    def __init__(self, required: Sequence[str], owner_timeout_s: float) -> None:
        self._required = required
        # Any other group lasts as long as it has a member or a call.
        self._groups = {name: Group(owner_timeout_s) for name in required}
        # The calls that are up, oldest first.
        self._calls: list[Call] = []
        self._takeovers = 0

    @property
    def missing(self) -> list[str]:
        """The required groups that have no member."""
        return [name for name in self._required if not self._groups[name].members]

    def refusal(self) -> str | None:
        """Why a new call could not be served now. A caller may read it, so it names no group."""
        return "no back end is there to take the call; try again soon" if self.missing else None

    def adopt(self, call: Call) -> None:
        def on_event(event: Event) -> None:
            if isinstance(event, CallStarted):
                self._calls.append(call)
                call.on_end.append(self._forget)
                for name, group in self._groups.items():
                    if group.members or name in self._required:
                        group.add(call)

        call.events.subscribe(on_event)

    def check_joinable(self, name: str) -> None:
        if not is_group_name(name):
            raise ApiError("invalid_request", f"a group's name {NAME_RULE}", "group")
        if name not in self._groups and len(self._groups) >= MAX_GROUPS:
            raise ApiError("queue_full", f"a server takes at most {MAX_GROUPS} groups", "group")

    @contextmanager
    def membership(self, name: str, send: Watcher) -> Iterator[None]:
        """`send` is given the offers."""
        group = self._groups.setdefault(name, Group())
        for call in self._calls:
            group.add(call)
        logger.info("A back end joined the group %s", name)
        try:
            with group.membership(send):
                yield
        finally:
            logger.info("A back end left the group %s, which has %d now", name, len(group.members))
            self._drop_unused()

    def check_lease(self, call: Call, lease: str) -> None:
        self._find(call, lease)

    @contextmanager
    def ownership(self, call: Call, lease: str) -> Iterator[Assignment]:
        name, assignment = self._find(call, lease)
        if assignment.is_resumed:
            self._takeovers += 1
            logger.info("%s is resumed in the group %s", call.id, name, extra={"call_id": call.id})
        with self._groups[name].ownership(assignment, lease):
            yield assignment

    def figures(self) -> dict[str, object]:
        members = {name: len(group.members) for name, group in self._groups.items()}
        return {"groups": members, "missing_groups": self.missing}

    def collect(self) -> Iterator[Metric]:
        assignments = (a for group in self._groups.values() for a in group.assignments.values())
        unowned = {assignment.call for assignment in assignments if not assignment.is_owned}
        yield GaugeMetricFamily("sayline_calls_unowned", "Calls that lack an owner", len(unowned))
        yield CounterMetricFamily("sayline_takeovers", "Calls that were resumed", self._takeovers)
        meaning = "Required groups that have no member"
        yield GaugeMetricFamily("sayline_groups_missing", meaning, len(self.missing))

    def _find(self, call: Call, lease: str) -> tuple[str, Assignment]:
        for name, group in self._groups.items():
            if (assignment := group.assignments.get(call)) and lease in assignment.offers:
                return name, assignment
        raise ApiError("lease_expired", "this lease is used up, or another member has the call")

    def _forget(self, call: Call) -> None:
        self._calls.remove(call)
        for group in self._groups.values():
            group.remove(call)
        self._drop_unused()

    def _drop_unused(self) -> None:
        for name, group in list(self._groups.items()):
            if not (group.members or group.assignments or name in self._required):
                del self._groups[name]


GROUPS = web.AppKey("groups", Groups)
