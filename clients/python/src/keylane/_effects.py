"""What a handler records on its messages, and the step that each message's record becomes."""

import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from ._drafts import Draft, Drafter
from ._spelling import decode, encode, encode_exactly, plain
from .types import FollowUp

_NULL = b"null"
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


class Recording:
    """The effects of one run of a handler, which any thread may add to until it is closed."""

    _refusal: str | None = None
    is_used = False

    def __init__(self, drafter: Drafter) -> None:
        self.drafter = drafter
        self.effects: list[Effects] = []
        self._lock = threading.Lock()

    def close(self, refusal: str = _ENDED) -> list["Effects"]:
        """Gives up its list, since a cycle would leave every message's state to the garbage collector."""
        with self._lock:
            self._refusal, effects, self.effects = refusal, self.effects, []
        return effects

    @contextmanager
    def adding(self) -> Iterator[None]:
        with self._lock:
            if self._refusal:
                raise RuntimeError(self._refusal)
            self.is_used = True
            yield


class Effects:
    """Those of one message. It joins its recording as the last, and is false while it has none."""

    _written: bytes | None = None
    # A newer state than `_state`. Each message decodes its own, so that changing one in place changes no other.
    _unread: bytes | None = None

    def __init__(self, recording: Recording, key: str, state: Any) -> None:
        self.recording = recording
        self._key = key
        self._state = state
        self._calls: list[_Publish | _Cancel] = []
        recording.effects.append(self)

    def __bool__(self) -> bool:
        return bool(self._calls or self._written)

    def __reduce__(self) -> tuple[Any, ...]:
        return detached, (self.state,)

    @property
    def state(self) -> Any:
        if self._unread:
            self._state, self._unread = decode(self._unread), None
        return self._state

    def publish(self, follow_up: FollowUp, cause: Mapping[str, str]) -> None:
        draft = self.recording.drafter.follow_up(follow_up, cause)
        timer, cancel_timers = follow_up.get("timer"), follow_up.get("cancel_timers") or ()
        if isinstance(cancel_timers, str):
            raise TypeError("cancel_timers must be a list of names")
        timer = None if timer is None else _name(timer)
        call = _Publish(_name(follow_up["stream"]), draft, timer, [*map(_name, cancel_timers)])
        with self.recording.adding():
            self._calls.append(call)

    def cancel_timer(self, name: str) -> None:
        call = _Cancel(_name(name))
        with self.recording.adding():
            self._calls.append(call)

    def set_state(self, value: Any) -> None:
        text = encode_exactly(value)
        with self.recording.adding():
            self._written = self._unread = text
            for later in self.recording.effects[self.recording.effects.index(self) + 1 :]:
                if later._written:
                    break
                later._unread = text

    @property
    def needs_stream(self) -> bool:
        """Whether it arms a timer and then cancels one of that name, which is the same one only in its own stream."""
        armed = set()
        for call in self._calls:
            if isinstance(call, _Cancel) and call.timer in armed:
                return True
            if isinstance(call, _Publish) and call.draft.key == self._key:
                armed.add(call.timer)
        return False

    def step(self, receipt: str, own_stream: str | None) -> bytes:
        """`own_stream` is the one that the subscription reads. It may be unknown unless this `needs_stream`."""
        follow_ups, cancelled = self._net(own_stream)
        fields = [b'"receipt":%s' % encode(receipt)]
        if self._written:
            fields.append(b'"clear_state":true' if self._written == _NULL else b'"state":%s' % self._written)
        if cancelled:
            fields.append(b'"cancel_timers":%s' % encode(cancelled))
        if follow_ups:
            fields.append(b'"publish":[%s]' % b",".join(follow_ups))
        return b"{%s}" % b",".join(fields)

    def _net(self, own_stream: str | None) -> tuple[list[bytes], list[str]]:
        """A step cancels before it publishes, so a timer that the handler went on to cancel must be left out."""
        follow_ups: list[bytes] = []
        cancelled: list[str] = []
        for call in reversed(self._calls):
            if isinstance(call, _Cancel):
                cancelled.append(call.timer)
            elif call.timer in cancelled and (call.stream, call.draft.key) == (own_stream, self._key):
                cancelled += call.cancel_timers
            else:
                follow_ups.append(call.draft.json)
        return follow_ups[::-1], list(dict.fromkeys(reversed(cancelled)))


def detached(state: Any = None) -> Effects:
    """For a message that no consumer will settle."""
    effects = Effects(Recording(Drafter()), "", state)
    effects.recording.close(_DETACHED)
    return effects


def _name(value: object) -> str:
    if not isinstance(name := plain(value), str):
        raise TypeError(f"the name of a stream or a timer must be a string, not {value!r}")
    # A lone surrogate has to fail here, and not when the step is put together.
    name.encode()
    return name
