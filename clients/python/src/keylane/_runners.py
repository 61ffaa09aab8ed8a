"""Where handlers run: in tasks, or in threads. Either way their ends are reported on the event loop."""

import asyncio
import contextvars
import queue
import threading
from collections import deque
from collections.abc import Callable
from types import CoroutineType
from typing import Protocol, TypeVar

from ._effects import Recording
from ._handling import Handler, Handling
from ._messages import AsyncFlag, AsyncMessage, Flag, Message
from ._outcomes import finish, finish_blocking
from .types import Delivery

OnEnd = Callable[[BaseException | None], None]
# The event that a handler watches, and what cancels it.
Running = tuple[threading.Event | asyncio.Event, Callable[[], object]]
_Handler = TypeVar("_Handler")


def checked(handler: _Handler) -> _Handler:
    """Otherwise every message would spend its attempts on the mistake."""
    if not callable(handler):
        raise TypeError("the handler must be a function")
    return handler


class Runner(Protocol):
    exits: tuple[type[BaseException], ...]
    """What a handler raises to end the program."""

    def start(self, deliveries: list[Delivery], recording: Recording, on_end: OnEnd) -> Running:
        """Starts the handler at once."""

    def is_inside(self) -> bool:
        """Whether the caller is one of its handlers."""

    def close(self) -> None: ...


class Tasks:
    exits: tuple[type[BaseException], ...] = (SystemExit, KeyboardInterrupt)

    def __init__(self, handler: Handler[AsyncMessage], handling: Handling) -> None:
        self._handler = handling.around_async(handler)
        self._loop = asyncio.get_running_loop()
        # Reports start the next handlers, which must not inherit what an earlier one has set in its own context.
        self._context = contextvars.copy_context()
        self._ended: deque[tuple[OnEnd, BaseException | None]] = deque()
        # The loop holds its tasks only weakly.
        self._tasks: dict[OnEnd, asyncio.Task[None]] = {}

    def start(self, deliveries: list[Delivery], recording: Recording, on_end: OnEnd) -> Running:
        lost = AsyncFlag()
        messages = AsyncMessage._of(deliveries, recording, lost)
        # Not `create_task`: with an eager task factory, the handler could run before it is recorded.
        task = self._tasks[on_end] = asyncio.Task(self._handle(messages, on_end), loop=self._loop)
        return lost, task.cancel

    def is_inside(self) -> bool:
        return asyncio.current_task() in self._tasks.values()

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    async def _handle(self, messages: list[AsyncMessage], on_end: OnEnd) -> None:
        try:
            if isinstance(result := self._handler(messages), CoroutineType):
                result = await result
            if result is not None:
                await finish(result)
            self._ended.append((on_end, None))
        except BaseException as raised:
            self._ended.append((on_end, raised))
        # One callback serves every handler that ends before the loop gets to it.
        if len(self._ended) == 1 and not self._loop.is_closed():
            self._loop.call_soon(self._report, context=self._context)

    def _report(self) -> None:
        try:
            while self._ended:
                on_end, raised = self._ended.popleft()
                del self._tasks[on_end]
                on_end(raised)
        finally:
            # A report that fails must not keep the others from being made.
            if self._ended:
                self._loop.call_soon(self._report, context=self._context)


class Threads:
    """A pool of its own, because the standard one costs several times what receiving a message does.

    A thread cannot be cancelled. One whose handler was given up on stays busy, and the pool grows in its place.
    """

    exits: tuple[type[BaseException], ...] = ()

    def __init__(self, handler: Handler[Message], handling: Handling) -> None:
        self._handler = handling.around_blocking(handler)
        self._jobs: queue.SimpleQueue[tuple[list[Message], OnEnd] | None] = queue.SimpleQueue()
        self._ended: deque[tuple[OnEnd, BaseException | None]] = deque()
        self._is_report_due = False
        self._threads: set[threading.Thread] = set()
        self._running = 0

    def start(self, deliveries: list[Delivery], recording: Recording, on_end: OnEnd) -> Running:
        lost = Flag()
        self._running += 1
        if self._running > len(self._threads):
            loop = asyncio.get_running_loop()
            thread = threading.Thread(target=self._work, args=[loop], name="keylane-handler", daemon=True)
            self._threads.add(thread)
            thread.start()
        self._jobs.put((Message._of(deliveries, recording, lost), on_end))
        return lost, lost.set

    def is_inside(self) -> bool:
        return threading.current_thread() in self._threads

    def close(self) -> None:
        for _ in self._threads:
            self._jobs.put(None)

    def _work(self, loop: asyncio.AbstractEventLoop) -> None:
        for messages, on_end in iter(self._jobs.get, None):
            self._ended.append((on_end, self._handle(messages)))
            # One wake-up serves every handler that ends before the loop gets to it.
            if not self._is_report_due:
                self._is_report_due = True
                loop.call_soon_threadsafe(self._report)

    def _handle(self, messages: list[Message]) -> BaseException | None:
        try:
            if (result := self._handler(messages)) is not None:
                finish_blocking(result)
        except BaseException as raised:
            return raised
        return None

    def _report(self) -> None:
        self._is_report_due = False
        while self._ended:
            on_end, raised = self._ended.popleft()
            self._running -= 1
            on_end(raised)
