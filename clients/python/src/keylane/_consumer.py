"""The consumer's loop.

It has `concurrency` slots, and each is free, promised to a receive, or taken by a lease until that is settled. So no
single message is leased that cannot start at once.

A receive counts messages and not keys, so one that has room for a whole batch may bring more leases than it has slots.
Those wait for a handler, and the slots are overdrawn until enough leases are settled.
"""

import asyncio
import functools
import itertools
import socket
from collections import deque
from collections.abc import Coroutine
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Self

from ._consumer_calls import RECEIVE_MESSAGES, REQUEST_RECEIPTS, ConsumerCalls, log
from ._runners import LeaseLost, Runner
from ._transport import Transport
from ._verdicts import Release, Verdict, blame, to_nack
from .types import Delivery, Duration, NackOptions

_MAX_CONCURRENCY = 1000
# Leases are extended at every beat, and one that goes this many beats unconfirmed is taken for lost.
_BEATS_PER_LEASE = 3


@dataclass(slots=True)
class _Lease:
    deliveries: list[Delivery]
    confirmed_at_beat: int
    is_lost: bool = False
    # What its handler watches, once that has started.
    watched: LeaseLost | None = None

    @property
    def receipt(self) -> str:
        """The last receipt, which acks, extends or releases the whole lease."""
        return self.deliveries[-1]["receipt"]

    def lose(self) -> None:
        self.is_lost = True
        if self.watched:
            self.watched.set()


class AsyncConsumer:
    """A running consumer. Leaving its `async with` block stops it, and waits."""

    def __init__(
        self,
        transport: Transport,
        subscription: str,
        runner: Runner,
        max_per_key: int,
        concurrency: int,
        lease: Duration | None,
        name: str | None,
    ) -> None:
        if concurrency not in range(1, _MAX_CONCURRENCY + 1):
            raise ValueError("concurrency must be a whole number from 1 to 1,000")
        if not (isinstance(max_per_key, int) and 1 <= max_per_key <= RECEIVE_MESSAGES):
            raise ValueError("max_per_key must be a whole number from 1 to 100")
        self._calls = ConsumerCalls(transport, subscription, name or socket.gethostname(), lease, max_per_key)
        self._runner = runner
        self._free = self._idle_handlers = concurrency
        self._leases: dict[str, _Lease] = {}
        self._waiting: deque[_Lease] = deque()
        self._acks: list[str] = []
        self._beat = 0
        self._is_polling = self._is_exchanging = False
        self._pending: set[asyncio.Task[None]] = set()
        self._refusal: BaseException | None = None
        self._drained = asyncio.Event()
        self._main = asyncio.create_task(self._run())
        self._main.add_done_callback(self._report_end)

    def stop(self) -> None:
        """Takes no more messages. The running handlers go on, and are settled."""
        if not self._calls.stopping.done():
            self._calls.stopping.set_result(None)

    async def wait(self) -> None:
        """Returns once it has stopped and drained. Raises if the broker refused it for good."""
        await asyncio.shield(self._main)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        await self.wait()

    async def _run(self) -> None:
        if (lease_seconds := await self._calls.lease_seconds()) is None:
            return
        heartbeat = asyncio.create_task(self._keep_leases(lease_seconds))
        self._calls.stopping.add_done_callback(lambda _: self._advance())
        try:
            self._advance()
            await self._drained.wait()
        finally:
            # Calls and handlers are left only if the event loop is shutting down.
            self.stop()
            self._drained.set()
            for task in (heartbeat, *self._pending):
                task.cancel()
            self._runner.close()
        if self._refusal:
            raise self._refusal

    def _report_end(self, main: asyncio.Task[None]) -> None:
        """In case nobody waits for this consumer."""
        if not main.cancelled() and (error := main.exception()):
            log.error("%s: the consumer has ended: %s", self._calls.subscription, error)

    def _advance(self) -> None:
        """Makes whichever calls are due. It runs again whenever a call or a handler ends."""
        if self._drained.is_set():
            return
        self._dispatch()
        if self._acks and not self._is_exchanging:
            self._is_exchanging = True
            self._spawn(self._exchange())
        if self._free > 0 and not self._is_polling and not self._calls.stopping.done():
            self._is_polling = True
            self._spawn(self._poll(self._promise(RECEIVE_MESSAGES)))
        if not self._pending and not self._leases:
            self._drained.set()

    def _dispatch(self) -> None:
        """Gives waiting leases to idle handlers. Those that are lost, or that a stop overtakes, are released."""
        is_stopping, unwanted = self._calls.stopping.done(), []
        while self._waiting and (is_stopping or self._idle_handlers):
            lease = self._waiting.popleft()
            if is_stopping or lease.is_lost:
                del self._leases[lease.receipt]
                unwanted.append(lease.receipt)
            else:
                self._idle_handlers -= 1
                lease.watched = self._runner.start(lease.deliveries, functools.partial(self._on_handled, lease))
        if unwanted:
            self._spawn(self._nack(unwanted, {"action": "release"}))

    def _promise(self, most: int) -> int:
        """Takes up to `most` of the free slots."""
        slots = max(0, min(self._free, most))
        self._free -= slots
        return slots

    def _spawn(self, call: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(call)
        self._pending.add(task)
        task.add_done_callback(self._on_call_ended)

    def _on_call_ended(self, task: asyncio.Task[None]) -> None:
        self._pending.remove(task)
        if task.cancelled():
            return
        if error := task.exception():
            self._refusal = self._refusal or error
            self.stop()
        self._advance()

    async def _poll(self, slots: int) -> None:
        self._fill(slots, await self._calls.poll(slots))
        self._is_polling = False

    async def _exchange(self) -> None:
        receipts, self._acks = self._acks[:REQUEST_RECEIPTS], self._acks[REQUEST_RECEIPTS:]
        self._free += len(receipts)
        slots = self._promise(len(receipts))
        try:
            self._fill(slots, await self._calls.exchange(receipts, slots))
        finally:
            self._is_exchanging = False

    async def _nack(self, receipts: list[str], options: NackOptions, handled: str | None = None) -> None:
        await self._calls.nack(receipts, options, handled)
        self._free += len(receipts)

    def _fill(self, slots: int, deliveries: list[Delivery]) -> None:
        leases = [_Lease([*batch], self._beat) for _, batch in itertools.groupby(deliveries, itemgetter("key"))]
        self._free += slots - len(leases)
        self._leases.update((lease.receipt, lease) for lease in leases)
        self._waiting += leases

    def _on_handled(self, lease: _Lease, raised: BaseException | None) -> None:
        if self._drained.is_set():
            return
        del self._leases[lease.receipt]
        self._idle_handlers += 1
        if raised is None:
            self._acks.append(lease.receipt)
        else:
            self._fail(lease, *blame(raised, len(lease.deliveries)))
        self._advance()

    def _fail(self, lease: _Lease, index: int, raised: BaseException) -> None:
        failed, handled = lease.deliveries[index], lease.deliveries[index - 1]["receipt"] if index else None
        if lease.is_lost and not isinstance(raised, Verdict):
            # It was told to stop, so the failure is not the message's.
            raised = Release()
        if not isinstance(raised, Verdict):
            log.error("%s: the handler failed on %s", self._calls.subscription, failed["id"], exc_info=raised)
        self._spawn(self._nack([failed["receipt"]], to_nack(raised), handled))

    async def _keep_leases(self, lease_seconds: float) -> None:
        async with asyncio.TaskGroup() as extensions:
            for beat in itertools.count(1):
                await asyncio.sleep(lease_seconds / _BEATS_PER_LEASE)
                self._beat = beat
                for lease in self._leases.values():
                    if beat - lease.confirmed_at_beat >= _BEATS_PER_LEASE:
                        lease.lose()
                receipts = list(self._leases)
                for start in range(0, len(receipts), REQUEST_RECEIPTS):
                    extensions.create_task(
                        self._extend(receipts[start : start + REQUEST_RECEIPTS], beat, lease_seconds)
                    )

    async def _extend(self, receipts: list[str], beat: int, lease_seconds: float) -> None:
        for result in await self._calls.extend(receipts, lease_seconds):
            if not (lease := self._leases.get(result["receipt"])):
                continue
            if result["status"] == "ok":
                lease.confirmed_at_beat = max(lease.confirmed_at_beat, beat)
            else:
                lease.lose()
