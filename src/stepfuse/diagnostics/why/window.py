"""Adds one window of TensorFlow's profile to the record."""

import bisect
import functools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from stepfuse.diagnostics.why.record import EMPTY_KERNEL_S, Call, Kernels, Profile, Record

_EAGER_OP = "EagerLocalExecute: "
_EMPTY_EAGER_OP_S = 40e-6


class _Event(NamedTuple):
    start: int  # In `time.time_ns`.
    end: int
    name: str
    shapes: str = ""

    @property
    def seconds(self) -> float:
        return (self.end - self.start) / 1e9


class _Events:
    """The events of a window, by what they are."""

    def __init__(self, space: Any, start: int) -> None:
        self.count = 0
        self.kernels: list[_Event] = []
        self.pipeline_kernels: list[_Event] = []
        self.eager_ops: list[_Event] = []
        self.waits: list[_Event] = []
        self.stages: list[list[_Event]] = []  # For each thread.
        self.on_devices: list[tuple[int, int]] = []
        origin = _start_time(space) or start
        for plane in space.planes:
            if plane.name == "/host:CPU":
                self._read(plane, origin)
            elif plane.name.startswith("/device:"):
                for stream in plane.lines:
                    base = origin + stream.timestamp_ns
                    self.on_devices += (_span(event, base) for event in stream.events)
        self.kernels.sort()

    def _read(self, plane: Any, origin: int) -> None:
        names = {key: entry.name for key, entry in plane.event_metadata.items()}
        stat_names = {key: entry.name for key, entry in plane.stat_metadata.items()}
        shapes: dict[int, str] = {}
        for thread in plane.lines:
            self.count += len(thread.events)
            self.stages.append([])
            lists = {key: self._list_for(name, thread.name) for key, name in names.items()}
            base = origin + thread.timestamp_ns
            for event in thread.events:
                key = event.metadata_id
                if (events := lists[key]) is not None:
                    if key not in shapes:
                        shapes[key] = _shapes(event, stat_names)
                    events.append(_Event(*_span(event, base), names[key], shapes[key]))

    def _list_for(self, name: str, thread: str) -> list[_Event] | None:
        if name.startswith("Iterator::"):
            return self.stages[-1]
        if name.startswith("IteratorGetNext") and name.endswith("::DoCompute"):
            return self.waits
        if name.startswith(_EAGER_OP):
            return None if re.search(" __|Iterator|Dataset", name) else self.eager_ops
        if name.count(":") == 1 and " " not in name and ":IteratorGetNext" not in name:
            return self.pipeline_kernels if thread.startswith("tf_data") else self.kernels
        return None


def absorb(record: Record, space: Any, calls: list[Call], start: int, end: int) -> int:
    """`calls` are those that overlap the window. Returns the number of events in it."""
    events = _Events(space, start)
    for event in events.pipeline_kernels:
        record.pipeline_kernels.add(event.name, event.shapes, event.seconds)
    for thread in events.stages:
        _absorb_stages(record, thread)
    is_fed = bool(events.pipeline_kernels or record.other_threads_s)
    for call in calls:
        _absorb_call(call, events, max(call.start, start), min(call.end or end, end), is_fed)
    _absorb_eager_ops(record, events.eager_ops)
    return events.count


def _absorb_call(call: Call, events: _Events, start: int, end: int, is_fed: bool) -> None:
    function = call.function
    first, last = (bisect.bisect_left(events.kernels, (time,)) for time in (start, end))
    kernels = events.kernels[first:last]
    if end <= start:
        return
    if call.is_first and not kernels:  # TensorFlow is optimizing: any kernels were its folding.
        function.profile, function.quiet_s = Profile(), (end - call.start) / 1e9
        return
    if function.profile.is_of_first_call and not call.is_first:  # First runs are slow ones.
        function.profile = Profile(is_of_first_call=False)
    profile = function.profile
    profile.source = call.source
    profile.add(call, (end - start) / 1e9)
    for event in kernels:
        profile.kernels.add(event.name, event.shapes, event.seconds)
    profile.has_loop |= any(event.name.endswith(":LoopCond") for event in kernels)
    working = [*_arithmetic(kernels, profile.kernels), *events.on_devices]
    profile.arithmetic_s += _covered_s(working, start, end)
    if reads_iterator(call.source.graph):
        waits = [(wait.start, wait.end) for wait in events.waits]
        # An event that outlasts the window is not reported: it shows as silence at an edge.
        if is_fed and start > call.start:
            waits.append((start, kernels[0].start if kernels else end))
        if is_fed and end != call.end:
            waits.append((max((kernel.end for kernel in kernels), default=start), end))
        profile.input_s += _covered_s(waits, start, end)


def _arithmetic(events: list[_Event], kernels: Kernels) -> Iterator[tuple[int, int]]:
    """The spans in which kernels were at work, cut short where one was held up."""
    typical = {name: kernels[name].seconds for name in {event.name for event in events}}
    for event in events:
        seconds = min(event.seconds, 2 * typical[event.name])
        if seconds > EMPTY_KERNEL_S:
            yield event.start, event.start + int((seconds - EMPTY_KERNEL_S) * 1e9)


def _covered_s(spans: Iterable[tuple[int, int]], start: int, end: int) -> float:
    """How much of the time from `start` to `end` is in any of the spans."""
    covered = 0
    for first, last in sorted(spans):
        first, last = max(first, start), min(last, end)
        if last > first:
            covered, start = covered + last - first, last
    return covered / 1e9


def _absorb_eager_ops(record: Record, events: list[_Event]) -> None:
    by_op = defaultdict(list)
    for event in events:
        by_op[event.name].append(event.seconds)
    for durations in by_op.values():
        durations.sort()
        usual = durations[(len(durations) - 1) * 9 // 10]  # The slowest were probably held up.
        for seconds in durations:
            record.eager_arithmetic_seen_s += max(0.0, min(seconds, usual) - _EMPTY_EAGER_OP_S)
    record.eager_ops_seen += len(events)


def _absorb_stages(record: Record, events: list[_Event]) -> None:
    """Charge each stage its own time. An event is named after its stage and all that follow it."""
    callers: list[tuple[int, str]] = []
    for event in sorted(events):
        while callers and callers[-1][0] < event.end:
            callers.pop()
        kind = event.name.rpartition("::")[2]
        record.dataset_seen_s[kind] += event.seconds
        if callers:
            record.dataset_seen_s[callers[-1][1]] -= event.seconds
        callers.append((event.end, kind))


@functools.lru_cache(maxsize=16)
def reads_iterator(graph: Any) -> bool:
    return any(op.type.startswith("IteratorGetNext") for op in graph.get_operations())


def _start_time(space: Any) -> int | None:
    for plane in space.planes:
        for stat in plane.stats:
            if plane.stat_metadata[stat.metadata_id].name == "profile_start_time":
                return stat.uint64_value
    return None


def _span(event: Any, base: int) -> tuple[int, int]:
    start = base + event.offset_ps // 1000
    return start, start + event.duration_ps // 1000


def _shapes(event: Any, stat_names: dict[int, str]) -> str:
    for stat in event.stats:
        if stat_names[stat.metadata_id] == "shape":
            return stat.str_value or stat_names.get(stat.ref_value, "")
    return ""
