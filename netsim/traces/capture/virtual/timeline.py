"""The streams and events of a virtual GPU, written as a graph of compute and calls."""

import json
from typing import IO, Any


class Stream:
    """Work on a stream runs in order. This stands in for `torch.cuda.Stream`."""

    timeline: "Timeline"
    cuda_stream = priority = device_index = 0

    def __init__(self, *_: Any, **__: Any) -> None:
        self.stream_id = len(self.timeline.streams)
        self.timeline.streams.append(self)
        self.tail: frozenset[int] = frozenset()  # the events that its next work waits for
        self.unwritten = 0.0  # picoseconds of compute after those
        self._outer: list[Stream] = []

    def __enter__(self) -> "Stream":
        self._outer.append(self.timeline.current)
        self.timeline.current = self
        return self

    def __exit__(self, *_: object) -> None:
        self.timeline.current = self._outer.pop()

    def record_event(self, event: "Event | None" = None) -> "Event":
        """Return an event that stands for all work on the stream so far."""
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: "Event") -> None:
        """Make later work on the stream wait for an event."""
        self.timeline.wait(self, event.tail)

    def wait_stream(self, other: "Stream") -> None:
        """Make later work on the stream wait for all that another has so far."""
        self.wait_event(other.record_event())

    def synchronize(self) -> None:
        """Make the CPU wait for the stream."""
        self.record_event().synchronize()

    def query(self) -> bool:
        """Say that the stream is done, which it is once the CPU has waited for it."""
        self.synchronize()
        return True


class Event:
    """An Event is a point in a stream. This stands in for `torch.cuda.Event`."""

    def __init__(self, *_: Any, **__: Any) -> None:
        self.tail: frozenset[int] = frozenset()
        self._clock = 0.0

    def record(self, stream: Stream | None = None) -> None:
        """Stand for all work on a stream so far."""
        self.tail, self._clock = Stream.timeline.tail_of(stream or Stream.timeline.current), Stream.timeline.clock

    def wait(self, stream: Stream | None = None) -> None:
        """Make later work on a stream wait for the event."""
        (stream or Stream.timeline.current).wait_event(self)

    def synchronize(self) -> None:
        """Make the CPU wait for the event. It launches nothing meanwhile, so every stream waits."""
        for stream in Stream.timeline.streams:
            stream.wait_event(self)

    def query(self) -> bool:
        """Say that the event has happened, which it has once the CPU has waited for it."""
        self.synchronize()
        return True

    def elapsed_time(self, later: "Event") -> float:
        """Return the milliseconds of compute up to a later event."""
        return max(later._clock - self._clock, 1) / 1e9


class Timeline:
    """A Timeline writes each event with the numbers of the earlier ones that it comes `after`. A process has one."""

    def __init__(self) -> None:
        Stream.timeline = self
        self.streams: list[Stream] = []
        self.default = self.current = Stream()
        self.clock = 0.0  # all compute so far
        self.file: IO[str] | None = None
        self._events = 0
        self._last_calls: dict[str, int] = {}  # by group

    def begin(self, file: IO[str]) -> None:
        """Write from now on. What came before was start-up."""
        self.file = file
        for stream in self.streams:
            stream.unwritten = 0

    def write(self, **event: Any) -> int:
        """Write an event, and return its number."""
        print(json.dumps(event, separators=(",", ":")), file=self.file)
        self._events += 1
        return self._events - 1

    def compute(self, duration: float) -> None:
        """Add a kernel to the current stream."""
        self.current.unwritten += duration
        self.clock += duration

    def tail_of(self, stream: Stream) -> frozenset[int]:
        """Return the events that end all work on a stream so far."""
        if stream.unwritten and self.file:
            compute = {"compute_ns": round(stream.unwritten / 1000), "stream": stream.stream_id}
            stream.tail, stream.unwritten = frozenset([self.write(**compute, after=sorted(stream.tail))]), 0
        return stream.tail

    def wait(self, stream: Stream, events: frozenset[int]) -> None:
        """Make later work on a stream wait for some events."""
        if not events <= stream.tail:
            stream.tail = self.tail_of(stream) | events

    def call(self, event: dict[str, Any]) -> int:
        """Write a call. As with NCCL, it follows the current stream, and a collective follows its group's last."""
        after, name = set(self.tail_of(self.current)), event["name"]
        if event["op"] in ("send", "recv"):
            return self.write(**event, after=sorted(after))
        if name in self._last_calls:
            after.add(self._last_calls[name])
            event = {key: value for key, value in event.items() if key != "group"}  # which is given once
        self._last_calls[name] = self.write(**event, after=sorted(after))
        return self._last_calls[name]

    def mark(self, **event: Any) -> None:
        """Write an event that comes after all compute so far, such as the end of a step."""
        for stream in self.streams:
            self.tail_of(stream)
        self.write(**event)
