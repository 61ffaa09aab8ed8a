"""What surrounds each run of a handler, on its thread or in its task: its span, and the decoding of its payloads."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from ._drafts import Drafter
from ._messages import AsyncMessage, Message
from ._outcomes import blame, finish, finish_blocking
from ._payloads import DecodeError, Encoded, decoded
from ._tracing import UNTRACED
from ._verdicts import FailedAt

_Message = TypeVar("_Message", Message, AsyncMessage)
Handler = Callable[[list[_Message]], object]


class Handling(NamedTuple):
    subscription: str
    drafter: Drafter

    def around_async(self, handler: Handler[AsyncMessage]) -> Handler[AsyncMessage]:
        async def surrounded(messages: list[AsyncMessage]) -> None:
            with self._surround(messages) as given:
                await finish(handler(given))

        return handler if self._is_plain else surrounded

    def around_blocking(self, handler: Handler[Message]) -> Handler[Message]:
        def surrounded(messages: list[Message]) -> None:
            with self._surround(messages) as given:
                if (result := handler(given)) is not None:
                    finish_blocking(result)

        return handler if self._is_plain else surrounded

    @property
    def _is_plain(self) -> bool:
        """A program that uses neither should not pay for them on every message."""
        return self.drafter.codec is None and self.drafter.tracer is UNTRACED

    @contextmanager
    def _surround(self, messages: list[_Message]) -> Iterator[list[_Message]]:
        """Gives the messages before the first that cannot be decoded, and then fails at that one."""
        with self.drafter.tracer.process(self.subscription, messages):
            if not (refusal := self._decode(messages)):
                yield messages
                return
            if refusal.index:
                try:
                    yield messages[: refusal.index]
                except BaseException as raised:
                    # An index counts only within what the handler was given.
                    raise FailedAt(*blame(raised, refusal.index)) from None
            raise refusal

    def _decode(self, messages: list[_Message]) -> FailedAt | None:
        if (codec := self.drafter.codec) is not None:
            for index, message in enumerate(messages):
                try:
                    message.payload = decoded(Encoded(message.payload, message.content_type), codec)
                except DecodeError as error:
                    return FailedAt(index, error)
        return None
