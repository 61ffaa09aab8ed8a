"""The blocking client. It has the methods of the asyncio one, and runs them in the background."""

import functools
import os
import threading
from collections.abc import AsyncIterator, Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Concatenate, ParamSpec, Self, TypeVar, Unpack

from . import types
from ._async_client import AsyncKeylane
from ._background import Background
from ._config import Config, Options
from ._consumer import AsyncConsumer
from ._messages import Message
from ._runners import Threads

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def _blocking(
    method: Callable[Concatenate[AsyncKeylane, _Arguments], Coroutine[Any, Any, _Result]],
) -> Callable[Concatenate["Keylane", _Arguments], _Result]:
    @functools.wraps(method)
    def call(self: "Keylane", /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Result:
        background = self._running()
        return background.submit(method(background.client, *args, **kwargs)).result()

    return call


def _listing(
    method: Callable[Concatenate[AsyncKeylane, _Arguments], AsyncIterator[_Result]],
) -> Callable[Concatenate["Keylane", _Arguments], Iterator[_Result]]:
    async def take(items: AsyncIterator[_Result]) -> _Result | None:
        return await anext(items, None)

    @functools.wraps(method)
    def call(self: "Keylane", /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Iterator[_Result]:
        background = self._running()
        items = method(background.client, *args, **kwargs)
        while (item := background.submit(take(items)).result()) is not None:
            yield item

    return call


class Consumer:
    """A running consumer. Leaving its `with` block stops it, and waits."""

    def __init__(self, background: Background, consumer: AsyncConsumer) -> None:
        self._loop = background.loop
        self._consumer = consumer
        self._ended = background.submit(consumer.wait())

    def stop(self) -> None:
        """Takes no more messages. It does not block, so a handler or a signal handler may call it."""
        # The loop is closed only after its consumers have stopped.
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self._consumer.stop)

    def wait(self, timeout: float | None = None) -> None:
        """Returns once it has stopped and drained. Raises if the broker refused it for good, or at the `timeout`."""
        self._ended.result(timeout)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self.wait()


class Keylane:
    """A handle on a broker. Make one and share it between threads, and close it or use `with`.

    Calls are retried on connection errors, 429 and 503, in ways that never do the work twice. Lists fetch their pages
    as they are iterated.
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        # So that a mistake shows here, and not at the first call.
        Config(options)
        self._options = options
        self._background: Background | None = None
        self._inherited: list[Background] = []
        self._lock = threading.Lock()

    def close(self) -> None:
        """Stops and drains the consumers, sends what is queued, and closes the connections."""
        if self._background and self._background.pid == os.getpid():
            self._background.close()
            self._background = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def publish(
        self, stream: str, key: str | int, payload: Any, **options: Unpack[types.PublishOptions]
    ) -> types.Published:
        """Returns once the message is stored. Calls from several threads share a request."""
        return self.publish_nowait(stream, key, payload, **options).result()

    def publish_nowait(
        self, stream: str, key: str | int, payload: Any, **options: Unpack[types.PublishOptions]
    ) -> Future[types.Published]:
        """Queues the message. Such calls share a request, and messages of one key are stored in their order."""
        background = self._running()
        draft = background.client._draft({"key": key, "payload": payload, **options})
        return background.submit(background.client._publish(stream, draft))

    def consume(
        self,
        subscription: str,
        handler: Callable[[Message], object],
        *,
        concurrency: int = 10,
        lease: types.Duration | None = None,
        name: str | None = None,
    ) -> Consumer:
        """Runs `handler` on each message, in up to `concurrency` threads. Returning acks, and raising nacks.

        `lease` is how long a lane stays closed if this process dies: by default, the subscription's at the start.
        `name` shows in traces and lists, and is the host's by default.
        """
        return self.consume_batches(
            subscription,
            lambda batch: handler(batch[0]),
            max_per_key=1,
            concurrency=concurrency,
            lease=lease,
            name=name,
        )

    def consume_batches(
        self,
        subscription: str,
        handler: Callable[[list[Message]], object],
        *,
        max_per_key: int,
        concurrency: int = 10,
        lease: types.Duration | None = None,
        name: str | None = None,
    ) -> Consumer:
        """Like `consume`, but `handler` gets up to `max_per_key` consecutive messages of one key, in order.

        Returning acks them all. Raising nacks the first, or the one that a `FailedAt` names.
        """
        background = self._running()

        async def start() -> AsyncConsumer:
            return background.client._consume(subscription, Threads(handler), max_per_key, concurrency, lease, name)

        return Consumer(background, background.submit(start()).result())

    publish_batch = _blocking(AsyncKeylane.publish_batch)
    receive = _blocking(AsyncKeylane.receive)
    ack = _blocking(AsyncKeylane.ack)
    nack = _blocking(AsyncKeylane.nack)
    extend = _blocking(AsyncKeylane.extend)
    browse = _listing(AsyncKeylane.browse)
    scheduled = _listing(AsyncKeylane.scheduled)
    cancel_scheduled = _blocking(AsyncKeylane.cancel_scheduled)
    trace = _blocking(AsyncKeylane.trace)
    stats = _blocking(AsyncKeylane.stats)
    diagnosis = _blocking(AsyncKeylane.diagnosis)
    lanes = _listing(AsyncKeylane.lanes)
    consumers = _listing(AsyncKeylane.consumers)
    pauses = _listing(AsyncKeylane.pauses)
    pause = _blocking(AsyncKeylane.pause)
    resume = _blocking(AsyncKeylane.resume)
    unblock = _blocking(AsyncKeylane.unblock)
    skip = _blocking(AsyncKeylane.skip)
    seek = _blocking(AsyncKeylane.seek)
    dead_letters = _listing(AsyncKeylane.dead_letters)
    dead_letter_groups = _listing(AsyncKeylane.dead_letter_groups)
    redrive = _blocking(AsyncKeylane.redrive)
    discard = _blocking(AsyncKeylane.discard)
    operations = _listing(AsyncKeylane.operations)
    operation = _blocking(AsyncKeylane.operation)
    put_stream = _blocking(AsyncKeylane.put_stream)
    stream = _blocking(AsyncKeylane.stream)
    streams = _listing(AsyncKeylane.streams)
    delete_stream = _blocking(AsyncKeylane.delete_stream)
    put_subscription = _blocking(AsyncKeylane.put_subscription)
    subscription = _blocking(AsyncKeylane.subscription)
    subscriptions = _listing(AsyncKeylane.subscriptions)
    delete_subscription = _blocking(AsyncKeylane.delete_subscription)
    create_api_key = _blocking(AsyncKeylane.create_api_key)
    api_keys = _listing(AsyncKeylane.api_keys)
    delete_api_key = _blocking(AsyncKeylane.delete_api_key)
    create_project = _blocking(AsyncKeylane.create_project)
    projects = _listing(AsyncKeylane.projects)
    delete_project = _blocking(AsyncKeylane.delete_project)

    def _running(self) -> Background:
        with self._lock:
            if self._background and self._background.pid != os.getpid():
                # Its thread did not survive the fork. It is kept, since its connections are the parent's to close.
                self._inherited.append(self._background)
                self._background = None
            self._background = self._background or Background(AsyncKeylane(**self._options))
            return self._background
