"""Where handlers run: in tasks, or in threads. Either way their ends are reported on the event loop."""

import asyncio
import contextvars
import queue
import threading
from collections import deque
from collections.abc import Callable
from types import CoroutineType
from typing import Protocol, TypeVar

from ._drafts import Drafter
from ._effects import Recording
from ._handling import Handler, Handling
from ._messages import AsyncFlag, AsyncMessage, Flag, Message
from ._outcomes import finish, finish_blocking
from .types import Delivery

_Handler = TypeVar("_Handler")


class Lease:
    """The messages of one key, from when they come until their handler has ended."""

    lost: threading.Event | asyncio.Event
    """The event that the handler watches."""
    deadline: asyncio.TimerHandle | None = None

    def __init__(self, drafter: Drafter, batch: list[Delivery], beat: int) -> None:
        self.batch = batch
        # The last one acks, extends or releases the whole lease.
        self.receipt = batch[-1]["receipt"]
        self.recording = Recording(drafter, batch[0]["key"], len(batch))
        self.confirmed_at_beat = beat


OnEnd = Callable[[Lease, BaseException | None], None]


def checked(handler: _Handler) -> _Handler:
    """Otherwise every message would spend its attempts on the mistake."""
    if not callable(handler):
        raise TypeError("the handler must be a function")
    return handler


class Runner(Protocol):
    exits: tuple[type[BaseException], ...]
    """What a handler raises to end the program."""

    on_end: OnEnd

    def start(self, lease: Lease) -> None:
        """Starts the handler at once, and gives the lease its event."""

    def cancel(self, lease: Lease) -> None: ...

    def is_inside(self) -> bool:
        """Whether the caller is one of its handlers."""

    def close(self) -> None: ...


class Tasks:
    exits: tuple[type[BaseException], ...] = (SystemExit, KeyboardInterrupt)
    on_end: OnEnd

    def __init__(self, handler: Handler[AsyncMessage], handling: Handling) -> None:
        self._handler = handling.around_async(handler)
        self._loop = asyncio.get_running_loop()
        # Reports start the next handlers, which must not inherit what an earlier one has set in its own context.
        self._context = contextvars.copy_context()
        self._ended: deque[tuple[Lease, BaseException | None]] = deque()
        # The loop holds its tasks only weakly.
        self._tasks: dict[Lease, asyncio.Task[None]] = {}

    def start(self, lease: Lease) -> None:
        lease.lost = lost = AsyncFlag()
        handling = self._handle(lease, AsyncMessage._of(lease.batch, lease.recording, lost))
        # Not `create_task`: with an eager task factory, the handler could run before it is recorded.
        self._tasks[lease] = asyncio.Task(handling, loop=self._loop, name="keylane-handler")

    def cancel(self, lease: Lease) -> None:
        if task := self._tasks.get(lease):
            task.cancel()

    def is_inside(self) -> bool:
        return asyncio.current_task() in self._tasks.values()

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    async def _handle(self, lease: Lease, messages: list[AsyncMessage]) -> None:
        try:
            if isinstance(result := self._handler(messages), CoroutineType):
                result = await result
            if result is not None:
                await finish(result)
            self._ended.append((lease, None))
        except BaseException as raised:
            self._ended.append((lease, raised))
        # One callback serves every handler that ends before the loop gets to it.
        if len(self._ended) == 1 and not self._loop.is_closed():
            self._loop.call_soon(self._report, context=self._context)

    def _report(self) -> None:
        try:
            while self._ended:
                lease, raised = self._ended.popleft()
                del self._tasks[lease]
                self.on_end(lease, raised)
        finally:
            # A report that fails must not keep the others from being made.
            if self._ended:
                self._loop.call_soon(self._report, context=self._context)


class Threads:
    """A pool of its own, because the standard one costs several times what receiving a message does.

    A thread cannot be cancelled. One whose handler was given up on stays busy, and the pool grows in its place.
    """

    exits: tuple[type[BaseException], ...] = ()
    on_end: OnEnd

    def __init__(self, handler: Handler[Message], handling: Handling) -> None:
        self._handler = handling.around_blocking(handler)
        self._jobs: queue.SimpleQueue[tuple[Lease, list[Message]] | None] = queue.SimpleQueue()
        self._ended: deque[tuple[Lease, BaseException | None]] = deque()
        self._is_report_due = False
        self._threads: set[threading.Thread] = set()
        self._running = 0

    def start(self, lease: Lease) -> None:
        self._running += 1
        if self._running > len(self._threads):
            loop = asyncio.get_running_loop()
            thread = threading.Thread(target=self._work, args=[loop], name="keylane-handler", daemon=True)
            self._threads.add(thread)
            thread.start()
        lease.lost = lost = Flag()
        self._jobs.put((lease, Message._of(lease.batch, lease.recording, lost)))

    def cancel(self, lease: Lease) -> None:
        """Its event is all that can tell a thread."""

    def is_inside(self) -> bool:
        return threading.current_thread() in self._threads

    def close(self) -> None:
        for _ in self._threads:
            self._jobs.put(None)

    def _work(self, loop: asyncio.AbstractEventLoop) -> None:
        """Ends are reported once every job has a thread. Otherwise the first ack would take a commit for itself."""
        for lease, messages in iter(self._jobs.get, None):
            if self._jobs.empty():
                self._ask_for_report(loop)
            self._ended.append((lease, self._handle(messages)))
            if self._jobs.empty():
                self._ask_for_report(loop)

    def _handle(self, messages: list[Message]) -> BaseException | None:
        try:
            if (result := self._handler(messages)) is not None:
                finish_blocking(result)
        except BaseException as raised:
            return raised
        return None

    def _ask_for_report(self, loop: asyncio.AbstractEventLoop) -> None:
        """One wake-up serves every handler that ends before the loop gets to it."""
        if self._ended and not self._is_report_due:
            self._is_report_due = True
            loop.call_soon_threadsafe(self._report)

    def _report(self) -> None:
        self._is_report_due = False
        while self._ended:
            lease, raised = self._ended.popleft()
            self._running -= 1
            self.on_end(lease, raised)
