"""Runs a handler on made-up messages, with no broker, and shows its effects.

    effects = testing.run(handler, testing.message({"type": "paid"}, key="order_1", state={"status": "open"}))
    assert effects.state == {"status": "paid"}

Payloads, states and effects are encoded and decoded, as with a broker. Only a broker applies its limits and scopes.
"""

import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, TypedDict, TypeVar, Unpack, cast

from ._drafts import Drafter
from ._effects import Recording
from ._messages import AsyncFlag, AsyncMessage, Flag, Message
from ._outcomes import blame, finish, finish_blocking
from ._payloads import Codec, read, write
from ._spelling import check_identifiers, decode, encode_exactly, plain
from .types import Delivery, FollowUp

__all__ = [
    "Effects",
    "MessageOptions",
    "async_batch",
    "async_message",
    "batch",
    "effects_of",
    "message",
    "run",
    "run_async",
]

_Input = TypeVar("_Input", Message, list[Message])
_AsyncInput = TypeVar("_AsyncInput", AsyncMessage, list[AsyncMessage])
_Given = Message | AsyncMessage | Sequence[Message | AsyncMessage]


class MessageOptions(TypedDict, total=False):
    key: str | int
    state: Any
    headers: Mapping[str, str]
    content_type: str
    codec: Codec
    """The client's. Payloads pass through it both ways, and so do follow-ups."""
    attempt: int
    published_at: datetime
    stream: str
    """The one that the subscription reads. It is needed if the handler arms a timer and then cancels it."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Effects:
    """What the steps of a handler's messages would do together."""

    state: Any
    """The key's state afterwards, whether or not the handler changed it."""
    published: list[FollowUp]
    cancelled_timers: list[str]


class _Rehearsal(Recording):
    def __init__(self, key: str, count: int, options: MessageOptions) -> None:
        super().__init__(Drafter(options.get("codec")), key, count)
        self.first_state, self.stream = _through_json(options.get("state")), options.get("stream")
        self.acked = count


def message(payload: Any = None, **options: Unpack[MessageOptions]) -> Message:
    return batch([payload], **options)[0]


def async_message(payload: Any = None, **options: Unpack[MessageOptions]) -> AsyncMessage:
    return async_batch([payload], **options)[0]


def batch(payloads: Iterable[Any], **options: Unpack[MessageOptions]) -> list[Message]:
    """Consecutive messages of one key."""
    return Message._of(*_make_up(list(payloads), options), Flag())


def async_batch(payloads: Iterable[Any], **options: Unpack[MessageOptions]) -> list[AsyncMessage]:
    return AsyncMessage._of(*_make_up(list(payloads), options), AsyncFlag())


def run(handler: Callable[[_Input], object], given: _Input) -> Effects:
    """Runs it to its end, as a consumer would. Raises what it raises, and a verdict that it returns."""
    with _running(given):
        finish_blocking(handler(given.copy() if isinstance(given, list) else given))
    return effects_of(given)


async def run_async(handler: Callable[[_AsyncInput], object], given: _AsyncInput) -> Effects:
    with _running(given):
        await finish(handler(given.copy() if isinstance(given, list) else given))
    return effects_of(given)


def effects_of(given: _Given) -> Effects:
    """What has been recorded on a message or its batch. After a run that failed, only that of the acked messages."""
    rehearsal = _rehearsal_of(given)
    kept = rehearsal.filled()[: rehearsal.acked]
    if rehearsal.stream is None and any(effects.needs_stream for effects in kept):
        raise ValueError("the handler arms a timer and then cancels that name, so make its message with stream=")
    steps = [decode(effects.step("", rehearsal.stream)) for effects in kept]
    states = [rehearsal.first_state, *(step.get("state") for step in steps if "state" in step or "clear_state" in step)]
    return Effects(
        state=states[-1],
        published=[
            _shown(follow_up, rehearsal.drafter.codec) for step in steps for follow_up in step.get("publish", [])
        ],
        cancelled_timers=[name for step in steps for name in step.get("cancel_timers", [])],
    )


@contextmanager
def _running(given: _Given) -> Iterator[None]:
    rehearsal = _rehearsal_of(given)
    if rehearsal.is_closed:
        raise ValueError("a handler has already run on this message; make a new one")
    try:
        yield
    except BaseException as raised:
        rehearsal.acked = blame(raised, rehearsal.count)[0]
        raise
    finally:
        rehearsal.close()


def _rehearsal_of(given: _Given) -> _Rehearsal:
    recordings = {one._recording for one in (given if isinstance(given, Sequence) else [given])}
    if len(recordings) != 1 or not isinstance(rehearsal := recordings.pop(), _Rehearsal):
        raise ValueError("give one message that keylane.testing made, or one batch")
    return rehearsal


def _make_up(payloads: list[Any], options: MessageOptions) -> tuple[list[Delivery], _Rehearsal]:
    if unknown := options.keys() - MessageOptions.__annotations__.keys():
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    if not payloads:
        raise ValueError("a batch needs at least one payload")
    check_identifiers(options)
    key = str(plain(options.get("key", "key")))
    codec, content_type = options.get("codec"), options.get("content_type")
    deliveries = [
        {
            "id": uuid.uuid4().hex,
            "offset": offset,
            "key": key,
            **_shown(_through_json(write({"payload": payload, "content_type": content_type}, codec)), codec),
            "headers": dict(options.get("headers", {})),
            "published_at": options.get("published_at", datetime.now(UTC)).isoformat(),
            # Only the first message of a batch spends attempts.
            "attempt": 1 if offset else options.get("attempt", 1),
            "fence": 1,
            "state": _through_json(options.get("state")),
        }
        for offset, payload in enumerate(payloads)
    ]
    return cast(list[Delivery], deliveries), _Rehearsal(key, len(deliveries), options)


def _shown(holder: Any, codec: Codec | None) -> Any:
    if problem := (shown := read(holder, codec)).get("decode_error"):
        raise ValueError(f"the codec does not take back what it has encoded: {problem}")
    return shown


def _through_json(value: Any) -> Any:
    return decode(encode_exactly(value))
