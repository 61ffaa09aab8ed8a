"""The consumer's loop.

It has `concurrency` slots, and each is free, promised to a receive, or taken by a lease until that is settled. So
nothing is leased that cannot start at once.
"""

import asyncio
import functools
import itertools
import socket
from collections.abc import Coroutine
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Self

from ._consumer_calls import RECEIVE_MESSAGES, ConsumerCalls, log
from ._runners import LeaseLost, Runner
from ._transport import Transport
from ._verdicts import Release, Verdict, blame, to_nack
from .types import Delivery, Duration, NackOptions

_MAX_CONCURRENCY = 1000
# Leases are extended at every beat, and one that goes this many beats unconfirmed is taken for lost.
_BEATS_PER_LEASE = 3


@dataclass(slots=True)
class _Lease:
    lost: LeaseLost
    confirmed_at_beat: int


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
        self._free = concurrency
        # By the last receipt, which acks, extends or releases the whole lease.
        self._leases: dict[str, _Lease] = {}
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
        if self._acks and not self._is_exchanging:
            self._is_exchanging = True
            self._spawn(self._exchange())
        if self._free and not self._is_polling and not self._calls.stopping.done():
            self._is_polling = True
            self._spawn(self._poll())
        if not self._pending and not self._leases:
            self._drained.set()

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

    async def _poll(self) -> None:
        slots = min(self._free, RECEIVE_MESSAGES)
        self._free -= slots
        self._fill(slots, await self._calls.poll(slots))
        self._is_polling = False

    async def _exchange(self) -> None:
        receipts, self._acks = self._acks, []
        try:
            self._fill(len(receipts), await self._calls.exchange(receipts))
        finally:
            self._is_exchanging = False

    async def _nack(self, receipts: list[str], options: NackOptions, handled: str | None = None) -> None:
        await self._calls.nack(receipts, options, handled)
        self._free += len(receipts)

    def _fill(self, slots: int, deliveries: list[Delivery]) -> None:
        batches = [[*batch] for _, batch in itertools.groupby(deliveries, itemgetter("key"))]
        self._free += slots - len(batches)
        if not self._calls.stopping.done():
            for batch in batches:
                lost = self._runner.start(batch, functools.partial(self._on_handled, batch))
                self._leases[batch[-1]["receipt"]] = _Lease(lost, self._beat)
        elif batches:
            self._spawn(self._nack([batch[-1]["receipt"] for batch in batches], {"action": "release"}))

    def _on_handled(self, batch: list[Delivery], raised: BaseException | None) -> None:
        if self._drained.is_set():
            return
        lease = self._leases.pop(receipt := batch[-1]["receipt"])
        if raised is None:
            self._acks.append(receipt)
        else:
            self._fail(lease, batch, *blame(raised, len(batch)))
        self._advance()

    def _fail(self, lease: _Lease, batch: list[Delivery], index: int, raised: BaseException) -> None:
        failed, handled = batch[index], batch[index - 1]["receipt"] if index else None
        if lease.lost.is_set() and not isinstance(raised, Verdict):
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
                        lease.lost.set()
                if self._leases:
                    extensions.create_task(self._extend(list(self._leases), beat, lease_seconds))

    async def _extend(self, receipts: list[str], beat: int, lease_seconds: float) -> None:
        for result in await self._calls.extend(receipts, lease_seconds):
            if not (lease := self._leases.get(result["receipt"])):
                continue
            if result["status"] == "ok":
                lease.confirmed_at_beat = max(lease.confirmed_at_beat, beat)
            else:
                lease.lost.set()
