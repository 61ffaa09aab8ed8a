"""The consumer's loop.

It has `concurrency` slots, and each is free, promised to a receive, or taken by a lease until that is settled. So
nothing is leased that cannot start at once.
"""

import asyncio
import itertools
import logging
import socket
from collections import deque
from collections.abc import Coroutine
from contextlib import suppress
from dataclasses import dataclass
from operator import itemgetter
from typing import Any, Self

from ._consumer_calls import RECEIVE_MESSAGES, ConsumerCalls, StepsCannotRide
from ._outcomes import blame, to_nack
from ._reports import report
from ._runners import Lease, Runner
from ._settlements import Failure, Rider, Settlement, take_riders
from ._spelling import seconds, time_limit
from ._transport import Transport
from ._verdicts import Release, Verdict
from .types import Delivery, Duration

_MAX_CONCURRENCY = 1000
# Leases are extended at every beat, and one that goes this many beats unconfirmed is taken for lost.
_BEATS_PER_LEASE = 3
# How many seconds past its limit a stop waits for the broker to take the last acks and releases.
_LAST_CALLS = 2


@dataclass(frozen=True, slots=True)
class Terms:
    """A consumer's options, checked by its caller."""

    max_per_key: int
    concurrency: int
    lease: Duration | None
    name: str | None
    timeout: Duration | float | None

    def __post_init__(self) -> None:
        if self.concurrency not in range(1, _MAX_CONCURRENCY + 1):
            raise ValueError("concurrency must be a whole number from 1 to 1,000")
        if not (isinstance(self.max_per_key, int) and 1 <= self.max_per_key <= RECEIVE_MESSAGES):
            raise ValueError("max_per_key must be a whole number from 1 to 100")
        if self.lease is not None:
            seconds(self.lease)
        if self.timeout is not None and not time_limit(self.timeout):
            raise ValueError("timeout must be longer than 0s")


class AsyncConsumer:
    """A running consumer. Leaving its `async with` block stops it, and waits."""

    def __init__(self, transport: Transport, subscription: str, runner: Runner, terms: Terms) -> None:
        name = terms.name or socket.gethostname()
        self._calls = ConsumerCalls(transport, subscription, name, terms.lease, terms.max_per_key)
        self._loop = asyncio.get_running_loop()
        self._timeout = None if terms.timeout is None else time_limit(terms.timeout)
        self._runner, runner.on_end = runner, self._on_handled
        self._drafter = transport.config.drafter
        self._free = terms.concurrency
        self._leases: dict[str, Lease] = {}
        self._acks: list[str] = []
        self._riders: deque[Rider] = deque()
        # The leases whose steps are on their way. They are still extended, since a broker may put steps off.
        self._stepping: set[str] = set()
        self._beat = 0
        self._is_polling = self._is_exchanging = False
        self._pending: set[asyncio.Task[None]] = set()
        self._refusal: BaseException | None = None
        self._drained = asyncio.Event()
        self._main = asyncio.create_task(self._run())
        self._main.add_done_callback(self._report_end)

    def stop(self, timeout: Duration | float | None = None) -> None:
        """Takes no more messages. The running handlers go on, and are settled. Any thread may call it.

        After `timeout`, handlers that still run are cancelled and their messages are released.
        """
        limit = None if timeout is None else time_limit(timeout)
        # There may be no running loop, and this one is closed only after its consumers have ended.
        with suppress(RuntimeError):
            if asyncio.get_running_loop() is self._loop:
                self._stop()
        # This also wakes the loop, which a signal handler does not.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._stop, limit)

    async def wait(self) -> None:
        """Returns once it has stopped and drained. Raises if the broker refused it for good.

        In one of its own handlers it returns at once.
        """
        if not self._runner.is_inside():
            await asyncio.shield(self._main)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.stop()
        await self.wait()

    def _stop(self, limit: float | None = None) -> None:
        if not self._calls.stopping.done():
            self._calls.stopping.set_result(None)
        if limit is not None and not self._main.done():
            timer = self._loop.call_later(limit, self._give_up)
            self._main.add_done_callback(lambda _: timer.cancel())

    def _give_up(self) -> None:
        if count := len(self._leases):
            report(logging.WARNING, "%s: the stop gave up on %d of its handlers", self._calls.subscription, count)
        for lease in list(self._leases.values()):
            self._abandon(lease, Release())
        self._loop.call_later(_LAST_CALLS, self._drained.set)

    async def _run(self) -> None:
        if (lease_seconds := await self._calls.lease_seconds()) is None:
            return
        heartbeat = asyncio.create_task(self._keep_leases(lease_seconds))
        try:
            self._advance()
            await self._drained.wait()
        finally:
            # Calls and handlers are left only if a stop is out of time, or the event loop is shutting down.
            self._stop()
            self._drained.set()
            for task in (heartbeat, *self._pending):
                task.cancel()
            for lease in self._leases.values():
                lease.recording.close()
            self._runner.close()
        if self._refusal:
            raise self._refusal

    def _report_end(self, main: asyncio.Task[None]) -> None:
        """In case nobody waits for this consumer."""
        if not main.cancelled() and (error := main.exception()):
            report(logging.ERROR, "%s: the consumer has ended: %s", self._calls.subscription, error)

    def _advance(self) -> None:
        """Makes whichever calls are due. It runs again whenever a call or a handler ends."""
        if (self._acks or self._riders) and not self._is_exchanging:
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
            self._end_with(error)
        self._advance()

    def _end_with(self, error: BaseException) -> None:
        self._refusal = self._refusal or error
        self._stop()

    async def _poll(self) -> None:
        slots = min(self._free, RECEIVE_MESSAGES)
        self._free -= slots
        self._fill(slots, await self._calls.poll(slots))
        self._is_polling = False

    async def _exchange(self) -> None:
        receipts, self._acks, riders = self._acks, [], take_riders(self._riders)
        try:
            try:
                deliveries, refused = await self._calls.exchange(receipts, riders)
            except StepsCannotRide:
                # Each lease then gets an answer of its own, so that only the one at fault fails.
                self._acks += receipts
                for rider in riders:
                    self._spawn(self._settle(rider.settlement))
                return
            self._stepping.difference_update(rider.settlement.receipt for rider in riders)
            for settlement, failure in refused:
                self._spawn(self._calls.fail(settlement, failure))
            self._fill(len(receipts) + len(riders), deliveries)
        finally:
            self._is_exchanging = False

    async def _settle(self, settlement: Settlement) -> None:
        await self._calls.settle(settlement)
        self._stepping.discard(settlement.receipt)
        self._free += 1

    async def _release(self, receipts: list[str]) -> None:
        await self._calls.nack(receipts, {"action": "release"})
        self._free += len(receipts)

    def _fill(self, slots: int, deliveries: list[Delivery]) -> None:
        batches = [[*batch] for _, batch in itertools.groupby(deliveries, itemgetter("key"))]
        self._free += slots - len(batches)
        if not self._calls.stopping.done():
            for batch in batches:
                self._start(Lease(self._drafter, batch, self._beat))
        elif batches:
            self._spawn(self._release([batch[-1]["receipt"] for batch in batches]))

    def _start(self, lease: Lease) -> None:
        self._runner.start(lease)
        self._leases[lease.receipt] = lease
        if self._timeout:
            lease.deadline = self._loop.call_later(self._timeout, self._time_out, lease)

    def _time_out(self, lease: Lease) -> None:
        self._abandon(lease, TimeoutError(f"the handler did not end within {self._timeout:g}s"))

    def _abandon(self, lease: Lease, cause: Exception) -> None:
        """Settles a lease without waiting for its handler, whose own end then counts for nothing."""
        self._on_handled(lease, cause)
        lease.lost.set()
        self._runner.cancel(lease)

    def _on_handled(self, lease: Lease, raised: BaseException | None) -> None:
        receipt = lease.receipt
        if self._drained.is_set() or not self._leases.pop(receipt, None):
            return
        if lease.deadline:
            lease.deadline.cancel()
        lease.recording.close()
        if raised is None and not lease.recording.effects:
            self._acks.append(receipt)
        else:
            failure = None if raised is None else self._failure(lease, raised)
            settlement = Settlement(lease.batch, lease.recording.filled(), failure)
            if settlement.has_effects:
                self._stepping.add(receipt)
            if rider := Rider.of(settlement, self._calls.stream):
                self._riders.append(rider)
            else:
                self._spawn(self._settle(settlement))
        self._advance()

    def _failure(self, lease: Lease, raised: BaseException) -> Failure:
        index, raised = blame(raised, len(lease.batch))
        failed = lease.batch[index]
        if isinstance(raised, self._runner.exits):
            self._end_with(raised)
        if lease.lost.is_set() and not isinstance(raised, Verdict):
            # It was told to stop, so the failure is not the message's.
            raised = Release()
        if not isinstance(raised, Verdict):
            report(logging.ERROR, "%s: the handler failed on %s", self._calls.subscription, failed["id"], error=raised)
        return Failure(index, to_nack(raised))

    async def _keep_leases(self, lease_seconds: float) -> None:
        async with asyncio.TaskGroup() as extensions:
            for beat in itertools.count(1):
                await asyncio.sleep(lease_seconds / _BEATS_PER_LEASE)
                self._beat = beat
                for lease in self._leases.values():
                    if beat - lease.confirmed_at_beat >= _BEATS_PER_LEASE:
                        lease.lost.set()
                if receipts := [*self._leases, *self._stepping]:
                    extensions.create_task(self._extend(receipts, beat, lease_seconds))

    async def _extend(self, receipts: list[str], beat: int, lease_seconds: float) -> None:
        for result in await self._calls.extend(receipts, lease_seconds):
            if not (lease := self._leases.get(result["receipt"])):
                continue
            if result["status"] == "ok":
                lease.confirmed_at_beat = max(lease.confirmed_at_beat, beat)
            else:
                lease.lost.set()
