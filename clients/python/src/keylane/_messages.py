"""A message as its handler sees it."""

import asyncio
import threading
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Generic, Self, TypeVar, Unpack, cast

from ._effects import Recording, detached
from ._payloads import unwrap
from .types import Delivery, FollowUp, PublishOptions

_Event = TypeVar("_Event", threading.Event, asyncio.Event)
_parse_time = datetime.fromisoformat


class _Flag:
    """An event that is set up at its first use, since that is costly and most handlers never look at it."""

    _kind: type
    __init__ = object.__init__

    def __getattr__(self, name: str) -> Any:
        # Threads may get here together, and must all end up with the same parts.
        for part, value in vars(self._kind()).items():
            vars(self).setdefault(part, value)
        return object.__getattribute__(self, name)

    def __reduce__(self) -> tuple[Any, ...]:
        """Lets a message be pickled, as a process pool does. The copy is not told of a lease that is lost later."""
        return type(self), ()


class Flag(_Flag, threading.Event):
    _kind = threading.Event


class AsyncFlag(_Flag, asyncio.Event):
    _kind = asyncio.Event


@dataclass(slots=True)
class _Message(Generic[_Event]):
    id: str
    offset: int
    key: str
    payload: Any
    """A JSON value, `bytes`, or what the client's codec has made of those."""
    headers: dict[str, str]
    published_at: datetime
    attempt: int
    fence: int
    """Rises with every lease on this lane. Refuse a lower one than you have seen for the key."""
    lease_lost: _Event
    """Set if the lease is lost, or the handler's time is up. Another consumer may then have the message."""
    content_type: str | None = field(default=None, kw_only=True)
    _recording: Recording = field(default_factory=detached, kw_only=True, repr=False, compare=False)
    _index: int = field(default=0, kw_only=True, repr=False, compare=False)
    _state: Any = field(default=None, kw_only=True, repr=False, compare=False)

    def __getstate__(self) -> object:
        """A copy that is pickled has no effects, so it takes the state as it is now."""
        attributes, slots = cast(tuple[object, dict[str, Any]], object.__getstate__(self))
        return attributes, slots | {"_state": self.state}

    @property
    def traceparent(self) -> str | None:
        """The publisher's W3C trace context."""
        return self.headers.get("traceparent")

    @property
    def state(self) -> Any:
        """The key's state, or `None`. It shows what this message and earlier ones of its batch have set.

        Changing the value in place stores nothing: pass it to `set_state`.
        """
        return self._recording.state(self._index, self._state)

    def set_state(self, value: Any) -> None:
        """Replaces the key's state with any JSON value. `None` clears it.

        Like the other effects, it happens with the ack, and not at all if the handler fails.
        """
        self._recording.set_state(self._index, value)

    def clear_state(self) -> None:
        self.set_state(None)

    def publish(
        self, stream: str, payload: Any, *, key: str | int | None = None, **options: Unpack[PublishOptions]
    ) -> None:
        """Publishes a follow-up with the ack, under this message's key unless it is given another."""
        follow_up: FollowUp = {"stream": stream, "key": self.key if key is None else key, "payload": payload, **options}
        self._recording.publish(self._index, follow_up, self.headers)

    def cancel_timer(self, name: str) -> None:
        """Cancels a timer of this key, in the stream that the subscription reads. One that has fired still arrives."""
        self._recording.cancel_timer(self._index, name)

    @classmethod
    def _of(cls, deliveries: list[Delivery], recording: Recording, lease_lost: _Event) -> list[Self]:
        messages: list[Self] = []
        for delivery in deliveries:
            # Every message pays for this, so it skips the call of `__init__` with its keywords.
            message = object.__new__(cls)
            message.id = delivery["id"]
            message.offset = delivery["offset"]
            message.key = delivery["key"]
            message.payload = unwrap(delivery) if "encoding" in delivery else delivery["payload"]
            message.headers = delivery["headers"]
            message.published_at = _parse_time(delivery["published_at"])
            message.attempt = delivery["attempt"]
            message.fence = delivery["fence"]
            message.lease_lost = lease_lost
            message.content_type = delivery.get("content_type")
            message._recording = recording
            message._index = len(messages)
            message._state = delivery.get("state")
            messages.append(message)
        return messages


class Message(_Message[threading.Event]):
    """What a handler of `Keylane.consume` gets. One of `consume_batches` gets a list of them."""

    __slots__ = ()


class AsyncMessage(_Message[asyncio.Event]):
    """What a handler of `AsyncKeylane.consume` gets. One of `consume_batches` gets a list of them."""

    __slots__ = ()
