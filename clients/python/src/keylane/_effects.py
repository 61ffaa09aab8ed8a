"""What a handler records on its messages, and the step that each message's record becomes."""

import itertools
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from ._drafts import Draft, Drafter
from ._spelling import decode, encode, encode_exactly, plain
from .types import FollowUp

_NULL = b"null"
_UNSET = object()
_ENDED = "the handler has ended, so this effect would be lost; record it before the handler returns"
_DETACHED = (
    "this message is a copy or was made by hand, so the effect would be lost; "
    "record it on the message that the handler was given, or make one with keylane.testing"
)


class _Publish(NamedTuple):
    stream: str
    draft: Draft
    timer: str | None
    cancel_timers: list[str]


class _Cancel(NamedTuple):
    timer: str


class Effects:
    """Those of one message. It is false while it has none."""

    written: bytes | None = None
    # A state that this message or an earlier one has set. Each decodes its own, so that changing one in place
    # changes no other.
    unread: bytes | None = None
    _read: Any = _UNSET

    def __init__(self, key: str) -> None:
        self._key = key
        self.calls: list[_Publish | _Cancel] = []

    def __bool__(self) -> bool:
        return bool(self.calls or self.written)

    def state(self, delivered: Any) -> Any:
        if self.unread:
            self._read, self.unread = decode(self.unread), None
        return delivered if self._read is _UNSET else self._read

    @property
    def needs_stream(self) -> bool:
        """Whether it arms a timer and then cancels one of that name, which is the same one only in its own stream."""
        armed = set()
        for call in self.calls:
            if isinstance(call, _Cancel) and call.timer in armed:
                return True
            if isinstance(call, _Publish) and call.draft.key == self._key:
                armed.add(call.timer)
        return False

    def step(self, receipt: str, own_stream: str | None) -> bytes:
        """`own_stream` is the one that the subscription reads. It may be unknown unless this `needs_stream`."""
        follow_ups, cancelled = self._net(own_stream)
        fields = [b'"receipt":%s' % encode(receipt)]
        if self.written:
            fields.append(b'"clear_state":true' if self.written == _NULL else b'"state":%s' % self.written)
        if cancelled:
            fields.append(b'"cancel_timers":%s' % encode(cancelled))
        if follow_ups:
            fields.append(b'"publish":[%s]' % b",".join(follow_ups))
        return b"{%s}" % b",".join(fields)

    def _net(self, own_stream: str | None) -> tuple[list[bytes], list[str]]:
        """A step cancels before it publishes, so a timer that the handler went on to cancel must be left out."""
        follow_ups: list[bytes] = []
        cancelled: list[str] = []
        for call in reversed(self.calls):
            if isinstance(call, _Cancel):
                cancelled.append(call.timer)
            elif call.timer in cancelled and (call.stream, call.draft.key) == (own_stream, self._key):
                cancelled += call.cancel_timers
            else:
                follow_ups.append(call.draft.json)
        return follow_ups[::-1], list(dict.fromkeys(reversed(cancelled)))


class Recording:
    """The effects of one run of a handler, which any thread may add to until it is closed.

    A message is named by its index in the batch.
    """

    _refusal: str | None = None
    effects: Sequence[Effects] = ()
    """Those of each message. Most handlers have none, so it is empty until the first is added."""

    def __init__(self, drafter: Drafter, key: str, count: int) -> None:
        self.drafter = drafter
        self.key = key
        self.count = count
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return detached, ()

    def close(self, refusal: str = _ENDED) -> None:
        with self._lock:
            self._refusal = refusal

    @property
    def is_closed(self) -> bool:
        return self._refusal is not None

    def filled(self) -> Sequence[Effects]:
        """`effects`, with a member for each message even if none was added."""
        return self.effects or [Effects(self.key) for _ in range(self.count)]

    def state(self, index: int, delivered: Any) -> Any:
        with self._lock:
            return self.effects[index].state(delivered) if self.effects else delivered

    def set_state(self, index: int, value: Any) -> None:
        text = encode_exactly(value)
        with self._adding() as effects:
            effects[index].written = effects[index].unread = text
            for later in itertools.takewhile(lambda it: not it.written, effects[index + 1 :]):
                later.unread = text

    def publish(self, index: int, follow_up: FollowUp, cause: Mapping[str, str]) -> None:
        draft = self.drafter.follow_up(follow_up, cause)
        timer, cancel_timers = follow_up.get("timer"), follow_up.get("cancel_timers") or ()
        if isinstance(cancel_timers, str):
            raise TypeError("cancel_timers must be a list of names")
        timer = None if timer is None else _name(timer)
        call = _Publish(_name(follow_up["stream"]), draft, timer, [*map(_name, cancel_timers)])
        with self._adding() as effects:
            effects[index].calls.append(call)

    def cancel_timer(self, index: int, name: str) -> None:
        call = _Cancel(_name(name))
        with self._adding() as effects:
            effects[index].calls.append(call)

    @contextmanager
    def _adding(self) -> Iterator[Sequence[Effects]]:
        with self._lock:
            if self._refusal:
                raise RuntimeError(self._refusal)
            self.effects = self.filled()
            yield self.effects


def detached() -> Recording:
    """For a message that no consumer will settle."""
    recording = Recording(Drafter(), "", 1)
    recording.close(_DETACHED)
    return recording


def _name(value: object) -> str:
    if not isinstance(name := plain(value), str):
        raise TypeError(f"the name of a stream or a timer must be a string, not {value!r}")
    # A lone surrogate has to fail here, and not when the step is put together.
    name.encode()
    return name
