"""The routes of the API, a method each."""

import asyncio
import logging
import warnings
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar, Unpack, cast

from . import types
from ._config import Config, Options
from ._consumer import AsyncConsumer, Terms
from ._drafts import Draft
from ._handling import Handling
from ._messages import AsyncMessage
from ._payloads import read, write
from ._publisher import Publisher, draft_checkpoint, send_batch
from ._reports import report
from ._runners import Runner, Tasks, checked
from ._secrets import Discreet
from ._spelling import check_identifiers, decode, encode, encode_exactly, path, query, seconds, without_none
from ._transport import Transport, new_request_id
from .errors import ConflictError, KeylaneError, NotFoundError

# How long the broker holds an operation's call before it answers that the operation goes on.
_OPERATION_WAIT_SECONDS = 20
# The same for an erasure, whose count is then still to come.
_ERASE_WAIT_SECONDS = 10
_SECONDS_BETWEEN_POLLS = 0.5

_Reply = TypeVar("_Reply")
_Replacement = TypeVar("_Replacement", bound=Mapping[str, Any])


@dataclass(slots=True)
class _OnLoop:
    """What a client has on one event loop."""

    transport: Transport
    publishers: dict[str, Publisher] = field(default_factory=dict)
    consumers: set[AsyncConsumer] = field(default_factory=set)
    closing: asyncio.Task[None] | None = None


class AsyncKeylane:
    """A handle on a broker. Make one and share it, and close it or use `async with` on each event loop that uses it.

    Calls are retried on connection errors, 429 and 503, in ways that never do the work twice. Lists fetch their pages
    as they are iterated.
    """

    def __init__(self, **options: Unpack[Options]) -> None:
        self._config = Config(options)
        self._drafter = self._config.drafter
        self._loops: dict[asyncio.AbstractEventLoop, _OnLoop] = {}

    async def close(self) -> None:
        """Stops and drains the consumers, sends what is queued, and closes the connections.

        In a handler it does not wait for the consumers, which wait for that handler.
        """
        if self._is_in_handler():
            self._here.closing = self._here.closing or asyncio.create_task(self.close())
            await self.flush()
            return
        await self._drain_consumers()
        await self.flush()
        await self._transport.close()
        self._here.closing = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def publish(
        self, stream: str, key: str | int, payload: Any, **options: Unpack[types.PublishOptions]
    ) -> types.Published:
        """Concurrent calls share a request, and messages of one key are stored in the order that their calls start.

        Cancelling a call does not take its message back.
        """
        self._publisher(stream).warn_if_piling_up()
        with self._drafter.tracer.send(stream) as sending:
            draft = self._drafter.draft({"key": key, "payload": payload, **options}, sending.context)
            published = await self._publish(stream, draft)
        sending.end(published)
        return published

    async def ready(self, stream: str) -> None:
        """Returns once the stream's queue is under `max_queued_bytes`. Await it before making a task of a `publish`."""
        # Tasks that were made just now have yet to queue their messages.
        await asyncio.sleep(0)
        await self._publisher(stream).ready()

    async def flush(self) -> None:
        """Returns once every publish made so far has its answer."""
        await asyncio.sleep(0)
        await asyncio.gather(*(publisher.flush() for publisher in self._here.publishers.values()))

    async def publish_batch(
        self, stream: str, messages: Iterable[types.NewMessage], *, checkpoint: types.Advance | None = None
    ) -> list[types.Published]:
        """Stores all of the messages, in this order, or none. It does not queue behind calls of `publish`.

        With a `checkpoint` there may be no messages, and it raises `ConflictError` unless that is at `after`.
        """
        with self._sending_batch(stream, messages) as drafts:
            return await self._send_batch(stream, drafts, draft_checkpoint(checkpoint))

    async def checkpoint(self, stream: str, name: str) -> types.Checkpoint:
        """Its `value` is `None` if there is none."""
        return await self._get(types.Checkpoint, path("streams/{}/checkpoints/{}", stream, name))

    def checkpoints(self, stream: str) -> AsyncIterator[types.Checkpoint]:
        return self._list(path("streams/{}/checkpoints", stream))

    async def delete_checkpoint(self, stream: str, name: str) -> None:
        """It succeeds even if there is none."""
        await self._delete(path("streams/{}/checkpoints/{}", stream, name))

    def consume(
        self,
        subscription: str,
        handler: Callable[[AsyncMessage], object],
        *,
        concurrency: int = 10,
        lease: types.Duration | None = None,
        name: str | None = None,
        timeout: types.Duration | float | None = None,
    ) -> AsyncConsumer:
        """Runs `handler` on each message, through any outage. Returning acks the message, and raising nacks it.

        `lease` is how long a lane stays closed if this process dies: by default, the subscription's at the start.
        `name` shows in traces and lists, and is the host's by default.
        A handler that outlasts `timeout` has failed its attempt, and its slot is free.
        """
        checked(handler)
        return self.consume_batches(
            subscription,
            lambda batch: handler(batch[0]),
            max_per_key=1,
            concurrency=concurrency,
            lease=lease,
            name=name,
            timeout=timeout,
        )

    def consume_batches(
        self,
        subscription: str,
        handler: Callable[[list[AsyncMessage]], object],
        *,
        max_per_key: int,
        concurrency: int = 10,
        lease: types.Duration | None = None,
        name: str | None = None,
        timeout: types.Duration | float | None = None,
    ) -> AsyncConsumer:
        """Like `consume`, but `handler` gets up to `max_per_key` consecutive messages of one key, in order.

        Returning acks them all. Raising nacks the first, or the one that a `FailedAt` names.
        """
        handler, terms = checked(handler), Terms(max_per_key, concurrency, lease, name, timeout)
        return self._consume(subscription, Tasks(handler, Handling(subscription, self._drafter)), terms)

    async def receive(self, subscription: str, **options: Unpack[types.ReceiveOptions]) -> types.Received:
        """Leases messages for the caller to extend and settle. `consume` does all of that."""
        return await self._receive(subscription, self._draft_receive(options))

    async def steps(self, subscription: str, steps: Iterable[types.Step]) -> list[types.StepResult]:
        """Acks with effects. Look at each result: a step that is refused does not raise."""
        return await self._send_steps(subscription, self._draft_steps(steps))

    async def ack(self, subscription: str, receipts: Sequence[str]) -> list[types.ReceiptResult]:
        return await self._on_receipts(subscription, "ack", {"receipts": receipts})

    async def nack(
        self, subscription: str, receipts: Sequence[str], **options: Unpack[types.NackOptions]
    ) -> list[types.ReceiptResult]:
        return await self._on_receipts(subscription, "nack", {"receipts": receipts, **options})

    async def extend(
        self, subscription: str, receipts: Sequence[str], *, lease: types.Duration | None = None
    ) -> list[types.ReceiptResult]:
        return await self._on_receipts(subscription, "extend", {"receipts": receipts, "lease": lease})

    def browse(self, stream: str, **options: Unpack[types.BrowseOptions]) -> AsyncIterator[types.StoredMessage]:
        """Reads the log in offset order."""
        return self._list_messages(path("streams/{}/messages", stream), **options)

    def scheduled(self, stream: str, **keys: Unpack[types.KeySelector]) -> AsyncIterator[types.ScheduledMessage]:
        """The messages that wait for their time, soonest first."""
        return self._list_messages(path("streams/{}/scheduled", stream), **keys)

    async def cancel_scheduled(self, stream: str, message_id: str) -> None:
        await self._delete(path("streams/{}/scheduled/{}", stream, message_id))

    async def cancel_timer(self, stream: str, name: str, *, key: str | int) -> None:
        """It succeeds whether or not that timer is pending."""
        await self._delete(f"{path('streams/{}/timers/{}', stream, name)}?{query({'key': key})}")

    async def state(self, subscription: str, *, key: str | int) -> types.KeyState:
        """Raises `NotFoundError` if the key has none."""
        return await self._get(types.KeyState, f"{path('subscriptions/{}/state', subscription)}?{query({'key': key})}")

    async def trace(self, message_id: str) -> types.Trace:
        """What happened to a message in each subscription."""
        trace = await self._get(types.Trace, path("messages/{}", message_id))
        for delivery in trace["deliveries"]:
            if replacement := delivery.get("replacement"):
                delivery["replacement"] = read(replacement, self._config.codec)
        return read(trace, self._config.codec)

    def search(self, text: str, *, stream: str | None = None) -> AsyncIterator[types.Found]:
        """The messages whose id, key or indexed header is exactly `text`, newest first."""
        return self._list("search", q=text, stream=stream)

    async def erase(self, stream: str, **options: Unpack[types.EraseOptions]) -> types.Erased:
        """Removes all that the stream has stored for some keys. Nothing shows it once this returns.

        Its bytes are gone when the operation is `done`, which this does not wait for.
        """
        route, body = path("streams/{}/erase", stream), _with_request_id(options)
        reply = await self._transport.call("POST", route, body, hold=_ERASE_WAIT_SECONDS, while_remembered=True)
        return cast(types.Erased, reply)

    def erasures(self, stream: str) -> AsyncIterator[types.Erasure]:
        return self._list(path("streams/{}/erasures", stream))

    async def stats(self, subscription: str) -> types.SubscriptionStats:
        return await self._get(types.SubscriptionStats, path("subscriptions/{}/stats", subscription))

    async def diagnosis(self, subscription: str) -> types.Diagnosis:
        """Why there is a backlog, and the last hour's traffic."""
        return await self._get(types.Diagnosis, path("subscriptions/{}/diagnosis", subscription))

    def lanes(self, subscription: str, **options: Unpack[types.LanesOptions]) -> AsyncIterator[types.Lane]:
        return self._list(path("subscriptions/{}/lanes", subscription), **options)

    def consumers(self, subscription: str) -> AsyncIterator[types.ConsumerActivity]:
        return self._list(path("subscriptions/{}/consumers", subscription))

    def pauses(self, subscription: str) -> AsyncIterator[types.Pause]:
        return self._list(path("subscriptions/{}/pauses", subscription))

    async def pause(
        self, subscription: str, *, duration: types.Duration | None = None, **keys: Unpack[types.KeySelector]
    ) -> types.Counted:
        """Stops new leases for some keys, or for the whole subscription.

        The pause lifts itself after `duration`, which is the API's `for`.
        """
        return await self._operate(types.Counted, subscription, "pause", {**keys, **without_none({"for": duration})})

    async def resume(self, subscription: str, **keys: Unpack[types.KeySelector]) -> types.Counted:
        return await self._operate(types.Counted, subscription, "resume", keys)

    async def unblock(self, subscription: str, **options: Unpack[types.UnblockOptions]) -> types.Counted:
        """Ends a backoff now, or gives a held lane fresh attempts. A `payload` replaces that of the held head."""
        return await self._operate(types.Counted, subscription, "unblock", self._replacing(without_none(options)))

    async def interrupt(self, subscription: str, *, key: str) -> types.Counted:
        """Keeps the running lease of a key from being extended any more, so that it runs out."""
        return await self._operate(types.Counted, subscription, "interrupt", {"key": key})

    async def skip(self, subscription: str, message_id: str) -> types.Counted:
        """Settles a message without processing it."""
        return await self._operate(types.Counted, subscription, "skip", {"message_id": message_id})

    async def seek(self, subscription: str, **options: Unpack[types.SeekOptions]) -> types.SeekResult:
        return await self._operate(types.SeekResult, subscription, "seek", options)

    def dead_letters(
        self, subscription: str, **selector: Unpack[types.DeadLetterSelector]
    ) -> AsyncIterator[types.DeadLetterMessage]:
        return self._list_messages(path("subscriptions/{}/dead-letters", subscription), **selector)

    def dead_letter_groups(self, subscription: str) -> AsyncIterator[types.DeadLetterGroup]:
        """Dead letters by error signature, largest group first."""
        return self._list(path("subscriptions/{}/dead-letters/groups", subscription))

    async def redrive(self, subscription: str, **selection: Unpack[types.RedriveOptions]) -> types.Counted:
        """Puts dead letters at the back of their lanes, with fresh attempts."""
        if replacements := selection.get("replacements"):
            selection["replacements"] = [self._replacing(replacement) for replacement in replacements]
        return await self._operate(types.Counted, subscription, "dead-letters/redrive", selection)

    async def discard(self, subscription: str, **selection: Unpack[types.DeadLetterSelection]) -> types.Counted:
        return await self._operate(types.Counted, subscription, "dead-letters/discard", selection)

    def forwarding(self, subscription: str) -> AsyncIterator[types.Forwarding]:
        """The follow-ups that are accepted and not yet in their streams, by stream."""
        return self._list(path("subscriptions/{}/forwarding", subscription))

    async def discard_forwarding(self, subscription: str, *, stream: str) -> types.Counted:
        """Drops the follow-ups that wait for a stream."""
        return await self._operate(types.Counted, subscription, "forwarding/discard", {"stream": stream})

    def operations(self, *, subscription: str | None = None) -> AsyncIterator[types.Operation]:
        """The record of actions, newest first."""
        return self._list("operations", subscription=subscription)

    async def operation(self, operation_id: str) -> types.Operation:
        return await self._get(types.Operation, path("operations/{}", operation_id))

    async def cancel_operation(self, operation_id: str) -> types.Operation:
        """Ends an operation where it stands. One that has ended stays as it is, so look at `cancelled_by`."""
        return cast(types.Operation, await self._transport.call("POST", path("operations/{}/cancel", operation_id)))

    async def put_stream(self, name: str, **settings: Unpack[types.StreamSettings]) -> types.Stream:
        """Creates the stream, or replaces all of its settings."""
        return cast(types.Stream, await self._transport.call("PUT", path("streams/{}", name), encode(settings)))

    async def stream(self, name: str) -> types.Stream:
        return await self._get(types.Stream, path("streams/{}", name))

    def streams(self) -> AsyncIterator[types.Stream]:
        return self._list("streams")

    async def delete_stream(self, name: str) -> None:
        """Deletes its messages and its subscriptions too."""
        await self._delete(path("streams/{}", name))

    async def put_subscription(self, name: str, **settings: Unpack[types.SubscriptionSettings]) -> types.Subscription:
        """Creates the subscription, or replaces all of its settings."""
        route = path("subscriptions/{}", name)
        return cast(types.Subscription, await self._transport.call("PUT", route, encode(settings)))

    async def subscription(self, name: str) -> types.Subscription:
        return await self._get(types.Subscription, path("subscriptions/{}", name))

    def subscriptions(self) -> AsyncIterator[types.Subscription]:
        return self._list("subscriptions")

    async def delete_subscription(self, name: str) -> None:
        await self._delete(path("subscriptions/{}", name))

    async def create_api_key(self, name: str, **options: Unpack[types.ApiKeyOptions]) -> types.CreatedApiKey:
        created = await self._create_secret(types.CreatedApiKey, "api-keys", {"name": name, **options})
        # A plain key stays a plain dictionary, since programs print that to hand the key over.
        return cast(types.CreatedApiKey, Discreet(created)) if "aws_secret_access_key" in created else created

    def api_keys(self) -> AsyncIterator[types.ApiKey]:
        return self._list("api-keys")

    async def delete_api_key(self, key_id: str) -> None:
        await self._delete(path("api-keys/{}", key_id))

    async def create_project(self, name: str) -> types.CreatedProject:
        """Needs the admin token, as the other calls on projects do."""
        return await self._create_secret(types.CreatedProject, "projects", {"name": name})

    def projects(self) -> AsyncIterator[types.Project]:
        return self._list("projects")

    async def delete_project(self, name: str) -> None:
        """Deletes its keys, streams and subscriptions too."""
        await self._delete(path("projects/{}", name))

    async def quotas(self) -> types.ProjectQuotas:
        """Those of the caller's own project, with what it uses."""
        return await self._get(types.ProjectQuotas, "quotas")

    async def project_quotas(self, project: str) -> types.ProjectQuotas:
        """Needs the admin token, as setting and deleting them do."""
        return await self._get(types.ProjectQuotas, path("projects/{}/quotas", project))

    async def put_project_quotas(self, project: str, **quotas: Unpack[types.Quotas]) -> types.ProjectQuotas:
        """Replaces all of them."""
        reply = await self._transport.call("PUT", path("projects/{}/quotas", project), encode(quotas))
        return cast(types.ProjectQuotas, reply)

    async def delete_project_quotas(self, project: str) -> None:
        await self._delete(path("projects/{}/quotas", project))

    @property
    def _here(self) -> _OnLoop:
        if not (here := self._loops.get(loop := asyncio.get_running_loop())):
            for closed in filter(lambda other: other.is_closed(), list(self._loops)):
                self._loops.pop(closed, None)
            here = self._loops[loop] = _OnLoop(Transport(self._config))
        return here

    @property
    def _transport(self) -> Transport:
        return self._here.transport

    @contextmanager
    def _sending_batch(self, stream: str, messages: Iterable[types.NewMessage]) -> Iterator[list[Draft]]:
        with self._drafter.tracer.send(stream) as sending:
            drafts = [self._drafter.draft(message, sending.context) for message in messages]
            sending.count(len(drafts))
            yield drafts
        sending.end(None)

    def _replacing(self, replacement: _Replacement) -> _Replacement:
        """Its payload is encoded and checked as that of a publish is."""
        written = write(replacement, self._config.codec)
        encode_exactly(written.get("payload"))
        return written

    def _draft_steps(self, steps: Iterable[types.Step]) -> list[types.Step]:
        """Copies, which are checked and given the trace context as a publish is."""
        drafts = [step.copy() for step in steps]
        for draft in drafts:
            if "state" in draft:
                draft["state"] = decode(encode_exactly(draft["state"]))
            if follow_ups := draft.get("publish"):
                draft["publish"] = [decode(self._drafter.follow_up(follow_up, {}).json) for follow_up in follow_ups]
        return drafts

    def _draft_receive(self, options: types.ReceiveOptions) -> types.ReceiveOptions:
        steps = options.get("steps")
        return options if steps is None else {**options, "steps": self._draft_steps(steps)}

    async def _receive(self, subscription: str, options: types.ReceiveOptions) -> types.Received:
        body, hold = _with_request_id(options), seconds(without_none(options).get("wait", "0s"))
        route = path("subscriptions/{}/receive", subscription)
        received: types.Received = await self._transport.call("POST", route, body, hold=hold)
        return {**received, "messages": [read(message, self._config.codec) for message in received["messages"]]}

    async def _send_steps(self, subscription: str, drafts: list[types.Step]) -> list[types.StepResult]:
        route = path("subscriptions/{}/steps", subscription)
        # A repeat answers `ok` for as long as a `request_id` is remembered.
        reply = await self._transport.call("POST", route, encode({"steps": drafts}), while_remembered=True)
        return list(reply["results"])

    def _publisher(self, stream: str) -> Publisher:
        here = self._here
        if stream not in here.publishers:
            here.publishers[stream] = Publisher(here.transport, stream)
        return here.publishers[stream]

    async def _publish(self, stream: str, draft: Draft) -> types.Published:
        return await self._publisher(stream).publish(draft)

    async def _send_batch(self, stream: str, drafts: list[Draft], checkpoint: bytes) -> list[types.Published]:
        return await send_batch(self._transport, stream, drafts, checkpoint=checkpoint)

    def _consume(self, subscription: str, runner: Runner, terms: Terms) -> AsyncConsumer:
        consumers, consumer = self._here.consumers, AsyncConsumer(self._transport, subscription, runner, terms)
        consumers.add(consumer)
        consumer._main.add_done_callback(lambda _: consumers.remove(consumer))
        return consumer

    def _is_in_handler(self, loop: asyncio.AbstractEventLoop | None = None) -> bool:
        here = self._loops.get(loop or asyncio.get_running_loop())
        return here is not None and any(consumer._runner.is_inside() for consumer in here.consumers.copy())

    async def _drain_consumers(self) -> None:
        consumers = self._here.consumers
        for consumer in consumers:
            consumer.stop()
        # A consumer's refusal is for its own `wait` to raise.
        await asyncio.gather(*(consumer.wait() for consumer in consumers), return_exceptions=True)

    async def _on_receipts(self, subscription: str, verb: str, request: object) -> list[types.ReceiptResult]:
        reply = await self._transport.call("POST", path("subscriptions/{}/", subscription) + verb, encode(request))
        return list(reply["results"])

    async def _get(self, _: type[_Reply], route: str) -> _Reply:
        return cast(_Reply, await self._transport.call("GET", route))

    async def _list(self, route: str, **selectors: object) -> AsyncIterator[Any]:
        while True:
            page = await self._transport.call("GET", f"{route}?{query(selectors)}")
            # Every page has all of these names.
            if "cursor" not in selectors and (names := page.get("unreadable")):
                text = "the list of %s leaves out what the broker cannot read: %s"
                report(logging.WARNING, text, route, ", ".join(names))
            if names := page.get("unsearched"):
                report(logging.WARNING, "the search leaves out streams that did not answer: %s", ", ".join(names))
            for item in page["items"]:
                yield item
            if page["next"] is None:
                return
            selectors["cursor"] = page["next"]

    async def _list_messages(self, route: str, **selectors: object) -> AsyncIterator[Any]:
        async for message in self._list(route, **selectors):
            yield read(message, self._config.codec)

    async def _operate(self, _: type[_Reply], subscription: str, action: str, request: Mapping[str, object]) -> _Reply:
        """Returns once the operation has ended, however long that takes."""
        route = path("subscriptions/{}/", subscription) + action
        body = _with_request_id(request)
        reply = await self._transport.call("POST", route, body, hold=_OPERATION_WAIT_SECONDS, while_remembered=True)
        if "operation" not in reply:
            return cast(_Reply, reply)
        try:
            record = await self.operation(reply["operation"])
            while record["result"] is None:
                await asyncio.sleep(_SECONDS_BETWEEN_POLLS)
                record = await self.operation(reply["operation"])
        except KeylaneError as error:
            # The operation goes on whether or not it can be followed.
            error.outcome_unknown = True
            raise
        if actor := record.get("cancelled_by"):
            raise ConflictError(f"Operation {record['id']} was cancelled by {actor}.", status=409)
        return cast(_Reply, {**record["result"], "operation_id": record["id"]})

    async def _create_secret(self, _: type[_Reply], route: str, request: object) -> _Reply:
        """It is not repeated after a lost reply, since the first secret would stay valid and unknown."""
        reply = await self._transport.call("POST", route, encode(request), at_most_once=True)
        return cast(_Reply, reply)

    async def _delete(self, route: str) -> None:
        try:
            await self._transport.call("DELETE", route)
        except NotFoundError as error:
            # If a reply was lost, that try has deleted it.
            if not error.outcome_unknown:
                raise


def _with_request_id(request: Mapping[str, object]) -> bytes:
    check_identifiers(request)
    if "request_id" in request:
        warnings.warn("keylane: the option 'request_id' is ignored, since the client sets its own", stacklevel=3)
    return encode({**request, "request_id": new_request_id()})
