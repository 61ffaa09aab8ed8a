"""Where handlers run: in tasks, or in threads. Either way their ends are reported on the event loop."""

import asyncio
import inspect
import queue
import threading
from collections import deque
from collections.abc import Awaitable, Callable
from typing import Protocol

from ._messages import AsyncMessage, Message
from .types import Delivery

LeaseLost = threading.Event | asyncio.Event
OnEnd = Callable[[BaseException | None], None]


class Runner(Protocol):
    def start(self, deliveries: list[Delivery], on_end: OnEnd) -> LeaseLost:
        """Starts the handler at once, and returns the event that it watches."""

    def close(self) -> None: ...


class Tasks:
    def __init__(self, handler: Callable[[list[AsyncMessage]], Awaitable[object]]) -> None:
        self._handler = handler
        # The loop holds its tasks only weakly.
        self._tasks: dict[asyncio.Event, asyncio.Task[None]] = {}

    def start(self, deliveries: list[Delivery], on_end: OnEnd) -> LeaseLost:
        lost = asyncio.Event()
        messages = [AsyncMessage._of(delivery, lost) for delivery in deliveries]
        # Not `create_task`: with an eager task factory, the handler could end before its lease is recorded.
        self._tasks[lost] = asyncio.Task(self._handle(messages, lost, on_end))
        return lost

    def close(self) -> None:
        for task in self._tasks.values():
            task.cancel()

    async def _handle(self, messages: list[AsyncMessage], lost: asyncio.Event, on_end: OnEnd) -> None:
        try:
            await self._handler(messages)
        except (Exception, asyncio.CancelledError) as raised:
            on_end(raised)
        else:
            on_end(None)
        finally:
            del self._tasks[lost]


class Threads:
    """A pool of its own, because the standard one costs several times what receiving a message does."""

    def __init__(self, handler: Callable[[list[Message]], object]) -> None:
        self._handler = handler
        self._jobs: queue.SimpleQueue[tuple[list[Message], OnEnd] | None] = queue.SimpleQueue()
        self._ended: deque[tuple[OnEnd, BaseException | None]] = deque()
        self._is_report_due = False
        self._threads = self._running = 0

    def start(self, deliveries: list[Delivery], on_end: OnEnd) -> LeaseLost:
        lost = threading.Event()
        self._running += 1
        if self._running > self._threads:
            self._threads += 1
            loop = asyncio.get_running_loop()
            threading.Thread(target=self._work, args=[loop], name="keylane-handler", daemon=True).start()
        self._jobs.put(([Message._of(delivery, lost) for delivery in deliveries], on_end))
        return lost

    def close(self) -> None:
        for _ in range(self._threads):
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
            if inspect.iscoroutine(result := self._handler(messages)):
                result.close()
                # An ack would lose a message that nothing has handled.
                return TypeError("the handler is async, so it needs AsyncKeylane")
        except BaseException as raised:
            return raised
        return None

    def _report(self) -> None:
        self._is_report_due = False
        while self._ended:
            on_end, raised = self._ended.popleft()
            self._running -= 1
            on_end(raised)
