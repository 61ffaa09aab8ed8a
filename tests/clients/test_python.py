"""What only Python can do to its clients."""

import asyncio
import contextvars
import enum
import itertools
import logging
import multiprocessing
import pickle
import queue
import subprocess
import threading
import time
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from typing import NoReturn, Self

import pytest

from keylane import AsyncKeylane, DeadLetter, FailedAt, Keylane, Message, Release, Retry, testing
from rig import PATIENCE
from rig.manual import blocks
from rig.proxy import Gate, answer, pages, refuse


@pytest.fixture
def options(api, proxy):
    return {"url": proxy.url, "api_key": api.key}


@pytest.fixture
def keylane(options):
    with Keylane(**options) as keylane:
        yield keylane


def test_the_manuals_tracing_adds_nothing_without_an_sdk(options, api, monkeypatch):
    monkeypatch.setenv("KEYLANE_URL", options["url"])
    monkeypatch.setenv("KEYLANE_API_KEY", options["api_key"])
    [recipe] = blocks("tracing.md", "Turn it on", "python")
    exec(recipe, names := {})
    with names["keylane"] as keylane:
        keylane.publish("orders", "ann", 1)
        keylane.publish_batch("orders", ({"key": "ann", "payload": 2} for _ in range(1)))
    assert [message["headers"] for message in api.log()] == [{}, {}]


def test_a_key_with_aws_credentials_is_printed_without_its_secrets(keylane):
    made = keylane.create_api_key("checkout", publish=["orders"], sqs=True)
    printed = f"{made} {[made]!r}"
    assert made["aws_access_key_id"] in printed
    assert made["api_key"] not in printed
    assert made["aws_secret_access_key"] not in printed


def test_a_search_warns_of_the_streams_that_it_leaves_out(keylane, proxy, caplog):
    proxy.spoil("search", answer(200, '{"items": [], "next": null, "unsearched": ["orders"]}'))
    assert list(keylane.search("8891")) == []
    keylane.flush()
    assert "did not answer: orders" in caplog.text


def test_a_value_that_json_would_change_is_refused_before_anything_is_sent(keylane, proxy, api):
    lossy = [float("nan"), {1}, [b"x"], {1: "a", "1": "b"}, {None: 1, "null": 2}, timedelta(-1), timedelta(0, 0, 1)]
    for bad in lossy:
        for payload in (bad, [{"deep": (bad,)}]):
            with pytest.raises((TypeError, ValueError)):
                keylane.publish_nowait("orders", "ann", payload)
            for field in ("after", "value"):
                with pytest.raises((TypeError, ValueError)):
                    keylane.publish_batch(
                        "orders", [], checkpoint={"name": "c", "after": 1, "value": 2, field: payload}
                    )
    for bad in (float("nan"), ["ann"], object()):
        with pytest.raises(TypeError):
            list(keylane.dead_letters("billing", key=bad))
    with pytest.raises(ValueError, match="duration"):
        keylane.consume("billing", print, lease=30)
    with pytest.raises(TypeError, match="function"):
        keylane.consume("billing", None)
    assert proxy.record == []

    keylane.publish("orders", "ann", {1: (datetime(2030, 1, 1, tzinfo=UTC),), "2": timedelta(seconds=1)})
    assert api.payloads() == [{"1": ["2030-01-01T00:00:00+00:00"], "2": "1000ms"}]


@pytest.mark.parametrize("key", [2.0**53, 42.0, 0.5, True])
def test_a_key_that_is_a_float_or_a_bool_fails_before_anything_is_sent(keylane, proxy, key):
    for call in (
        lambda: keylane.publish_nowait("orders", key, 1),
        lambda: keylane.publish_batch("orders", [{"key": key, "payload": 1}]),
        lambda: keylane.cancel_timer("orders", "idle", key=key),
        lambda: keylane.state("billing", key=key),
        lambda: list(keylane.browse("orders", key_prefix=key)),
        lambda: keylane.discard("billing", key=key),
        lambda: testing.message(1).publish("emails", 1, key=key),
        lambda: testing.message(1, key=key),
    ):
        with pytest.raises(TypeError, match="a string or an int"):
            call()
    assert proxy.record == []


def test_work_and_verdicts_count_at_any_depth_of_a_returned_list():
    async def fail():
        raise DeadLetter("it ran")

    for handler in (lambda _: [[7, (fail(),)]], lambda _: [None, DeadLetter("listed")]):
        with pytest.raises((DeadLetter, ExceptionGroup)) as raised:
            testing.run(handler, testing.message(1))
        assert "DeadLetter" in repr(raised.value)


def test_a_handler_that_returns_a_function_is_warned_of():
    with pytest.warns(UserWarning, match="returned a function"):
        testing.run(lambda _: print, testing.message(1))


def test_a_returned_process_or_thread_is_warned_of_until_it_has_ended():
    def run(work):
        testing.run(lambda _: work, testing.message(1))

    go_on = threading.Event()
    thread = threading.Thread(target=go_on.wait, args=[PATIENCE])
    process = multiprocessing.get_context("spawn").Process(target=time.sleep, args=[PATIENCE], daemon=True)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as child:
        for work in (thread, process):
            work.start()
        for work in (child, thread, process, [7, (thread,)]):
            with pytest.warns(UserWarning, match="a process or a thread that has not ended"):
                run(work)
    go_on.set()
    process.kill()
    for work in (thread, process):
        work.join()
    run([child, thread, process])
    process.close()
    run(process)


def test_a_release_keeps_its_scope_and_its_reason_and_a_mistaken_one_is_refused():
    with pytest.raises(Release, match="throttled") as raised:
        testing.run(lambda _: Release("throttled", after="1m", scope="group"), testing.message(1))
    copy = pickle.loads(pickle.dumps(raised.value))
    assert (str(copy), copy.after, copy.scope, Release().scope) == ("throttled", "1m", "group", "key")
    for mistake in ({"after": "1m", "scope": "tenant"}, {"scope": "group"}):
        with pytest.raises(ValueError, match="scope"):
            Release(**mistake)


def test_a_member_of_an_enum_selects_the_key_that_it_was_published_under(keylane):
    ann = enum.Enum("Tenant", {"ANN": "ann"}, type=str).ANN
    keylane.publish("orders", ann, 1)
    assert [message["key"] for message in keylane.browse("orders", key=ann)] == ["ann"]


def test_an_option_that_is_none_counts_as_left_out(options, api):
    api.subscribe()
    with Keylane(**options, retry_for=None, max_queued_bytes=None) as keylane:
        keylane.publish_nowait("orders", "ann", 1, delay=None).result(PATIENCE)
        assert [message["payload"] for message in keylane.receive("billing", wait=None)["messages"]] == [1]


def test_tasks_that_ignore_the_bound_are_warned_once_and_lose_nothing(options, api, caplog):
    async def pile_up():
        async with AsyncKeylane(**options, max_queued_bytes=1000) as client, asyncio.TaskGroup() as tasks:
            for number in range(50):
                tasks.create_task(client.publish("orders", "ann", number))

    asyncio.run(pile_up())
    assert caplog.text.count("far over max_queued_bytes") == 1
    assert api.payloads() == list(range(50))


def test_the_future_of_a_queued_message_says_that_it_cannot_be_cancelled(keylane, proxy, api):
    proxy.spoil("publish", gate := Gate())
    queued = [keylane.publish_nowait("orders", "ann", number) for number in range(2)]
    assert [future.cancel() for future in queued] == [False, False]
    gate.open()
    assert [future.result(PATIENCE)["id"] for future in queued] == [message["id"] for message in api.log()]


def test_a_list_warns_once_of_what_the_broker_cannot_read(keylane, proxy, caplog):
    proxy.spoil("streams", *pages(["a", "b"], unreadable=["c", "d"]))
    assert [stream["name"] for stream in keylane.streams()] == ["a", "b"]
    keylane.flush()
    assert caplog.messages == ["the list of streams leaves out what the broker cannot read: c, d"]


def test_a_futures_callback_may_make_any_call(keylane, proxy, api):
    def callback(_):
        keylane.publish("orders", "ann", 2)
        keylane.publish_nowait("orders", "ann", 3).result()
        keylane.close()
        keylane.publish_nowait("orders", "ann", len(list(keylane.browse("orders"))) + 1)

    proxy.spoil("publish", gate := Gate())
    keylane.publish_nowait("orders", "ann", 1).add_done_callback(callback)
    gate.open()
    keylane.close()
    assert api.payloads() == [1, 2, 3, 4]


def test_a_generator_of_messages_and_a_log_handler_may_make_calls(keylane, proxy, api):
    class Forward(logging.Handler):
        def emit(self, record):
            keylane.publish("orders", "log", record.levelname)

    proxy.spoil("publish", refuse(403, "forbidden"))
    logging.getLogger("keylane").addHandler(handler := Forward())
    try:
        keylane.publish_nowait("orders", "ann", "refused")
        keylane.flush()
    finally:
        logging.getLogger("keylane").removeHandler(handler)
    keylane.publish_batch("orders", ({"key": "copy", "payload": m["payload"]} for m in keylane.browse("orders")))
    assert api.payloads() == ["ERROR", "ERROR"]


def test_threads_may_publish_and_close_at_once(keylane, api):
    def work(number):
        keylane.publish("orders", "ann", number)
        keylane.close()

    with ThreadPoolExecutor(8) as threads:
        list(threads.map(work, range(40), timeout=PATIENCE))
    assert sorted(api.payloads()) == list(range(40))


def test_a_handler_may_close_its_client_and_wait_for_its_consumer(keylane, options, api):
    def handle(_):
        keylane.close()
        consumers.result().wait()

    async def with_asyncio():
        async def handle(_):
            await client.close()
            await consumer.wait()

        async with AsyncKeylane(**options) as client:
            consumer = client.consume("billing", handle, concurrency=1)
            await asyncio.wait_for(consumer.wait(), PATIENCE)

    api.subscribe()
    ids, consumers = api.publish("ann", "ann"), Future()
    consumers.set_result(keylane.consume("billing", handle, concurrency=1))
    consumers.result().wait(PATIENCE)
    assert api.stats()["backlog"] == 1
    asyncio.run(with_asyncio())
    assert [api.outcomes(message_id) for message_id in ids] == [["acked"], ["acked"]]


@pytest.mark.parametrize("slow", ["0", "10", "19"])
def test_handlers_that_return_at_once_are_acked_while_one_of_their_receive_blocks(keylane, api, slow):
    api.subscribe()
    api.publish(*map(str, range(20)))
    api.publish(*(key for key in map(str, range(20)) if key != slow))
    may_end = threading.Event()

    def handle(message):
        if message.key == slow:
            may_end.wait()

    with keylane.consume("billing", handle, concurrency=20):
        try:
            api.await_stats(backlog=1, in_flight=1)
        finally:
            may_end.set()
    api.await_stats(backlog=0)


def test_an_asyncio_client_serves_several_loops_and_stops_from_any_thread(options, api):
    async def work(number):
        async with client:
            await client.publish("orders", "ann", number)
            consumers.put(consumer := client.consume("billing", lambda _: None))
            await asyncio.wait_for(consumer.wait(), PATIENCE)

    api.subscribe()
    client, consumers = AsyncKeylane(**options), queue.SimpleQueue()
    with ThreadPoolExecutor(2) as threads:
        runs = [threads.submit(asyncio.run, work(number)) for number in range(2)]
        for consumer in [consumers.get(timeout=PATIENCE) for _ in runs]:
            consumer.stop()
    assert ([run.result() for run in runs], sorted(api.payloads())) == ([None, None], [0, 1])


def test_each_async_handler_starts_from_the_context_that_its_consumer_was_made_in(options, api):
    tenant, seen = contextvars.ContextVar("tenant"), []

    async def consume():
        async def handle(message):
            seen.append(tenant.get())
            tenant.set(message.key)
            if len(seen) == 3:
                consumer.stop()

        tenant.set("nobody")
        async with AsyncKeylane(**options) as client:
            consumer = client.consume("billing", handle, concurrency=1)
            await asyncio.wait_for(consumer.wait(), PATIENCE)

    api.subscribe()
    api.publish("ann", "bob", "cy")
    asyncio.run(consume())
    assert seen == ["nobody"] * 3


def test_lease_lost_is_an_event_whichever_of_its_methods_is_used_first():
    for make, kind in ((testing.message, threading.Event), (testing.async_message, asyncio.Event)):
        read, raised, cleared, printed = (make(1).lease_lost for _ in range(4))
        raised.set()
        cleared.clear()
        assert isinstance(read, kind)
        assert [event.is_set() for event in (read, raised, cleared)] == [False, True, False]
        assert "unset" in repr(printed)

    lost = testing.message(1).lease_lost
    with ThreadPoolExecutor(4) as threads:
        waits = [threads.submit(lost.wait, PATIENCE) for _ in range(4)]
        lost.set()
    assert [wait.result() for wait in waits] == [True] * 4


def test_a_publish_is_sent_however_late_the_process_makes_it(program, api):
    assert program("cases.py", "publish_late").stderr == ""
    assert api.payloads() == ["from the parent", "forked", "from a thread", "at exit"]


def test_a_signal_handler_may_close_the_client_in_the_middle_of_a_publish(program, api):
    program("cases.py", "close_on_signals")
    assert api.payloads() == list(range(2000))


def test_gevent_is_refused_by_name(program, proxy):
    assert (
        "Keylane needs real threads, and gevent has patched them" in program("cases.py", "use_gevent", status=1).stderr
    )
    assert proxy.record == []


def test_an_exit_from_an_async_handler_settles_its_message_first(program, api):
    api.subscribe()
    api.publish("ann")
    program("cases.py", "exit_from_an_async_handler", status=3)
    assert api.endings() == {"ann": "retrying: SystemExit: 3"}


class Interrupted(BaseException):
    pass


class Unreadable(Exception):
    def __str__(self) -> str:
        raise ValueError


class Pool:
    def __await__(self) -> Generator[None, None, Self]:
        yield
        return self


def fail(error: BaseException, cause: BaseException | None = None) -> NoReturn:
    raise error from cause


def generator() -> Iterator[None]:
    yield
    raise DeadLetter("it ran")


async def async_generator() -> AsyncIterator[None]:
    yield
    raise DeadLetter("it ran")


async def coroutine(error: BaseException) -> None:
    raise error


async def not_awaited() -> object:
    return coroutine(DeadLetter("it ran"))


async def task_group(*errors: BaseException) -> None:
    async with asyncio.TaskGroup() as tasks:
        for error in errors:
            tasks.create_task(coroutine(error))


def future() -> Future[None]:
    threading.Thread(target=(pending := Future()).set_exception, args=[DeadLetter("it ran")]).start()
    return pending


def while_handling(error: Exception) -> None:
    try:
        raise OSError("the disk is full")
    except OSError:
        raise error  # noqa: B904


ENDINGS: dict[str, tuple[Callable[[], object], str]] = {
    "value": (lambda: 7, "acked"),
    "awaitable of itself": (Pool, "acked"),
    "generator": (generator, "dead_lettered: it ran"),
    "generator that succeeds": (lambda: (number for number in range(2)), "acked"),
    "async generator": (async_generator, "dead_lettered: it ran"),
    "not awaited": (not_awaited, "dead_lettered: it ran"),
    "future": (future, "dead_lettered: it ran"),
    "map": (lambda: map(fail, [DeadLetter("it ran")]), "dead_lettered: it ran"),
    "endless iterator": (itertools.count, "acked"),
    "list of futures": (lambda: [7, future()], "dead_lettered: it ran"),
    "list of coroutines": (
        lambda: [coroutine(DeadLetter("no")), coroutine(Retry("cautious", after="1h"))],
        "retrying: cautious",
    ),
    "list of results": (lambda: [7, OSError("caught on purpose")], "acked"),
    "returned": (lambda: DeadLetter("returned"), "dead_lettered: returned"),
    "base": (lambda: coroutine(Interrupted("now")), "retrying: test_python.Interrupted: now"),
    "generator exit": (lambda: fail(GeneratorExit()), "retrying: GeneratorExit"),
    "unreadable": (lambda: fail(Unreadable()), "retrying: test_python.Unreadable: <its text cannot be read>"),
    "group": (lambda: task_group(FailedAt(0, DeadLetter("inner"))), "dead_lettered: inner"),
    "group of verdicts": (lambda: task_group(DeadLetter("no"), Retry("cautious", after="1h")), "retrying: cautious"),
    "group with an error": (
        lambda: fail(ExceptionGroup("both", [DeadLetter("no"), OSError("unsure")])),
        "retrying: ExceptionGroup: both (2 sub-exceptions); caused by no; caused by OSError: unsure",
    ),
    "context": (
        lambda: while_handling(ValueError("no")),
        "retrying: ValueError: no; caused by OSError: the disk is full",
    ),
    "verdict in a context": (lambda: while_handling(DeadLetter("no")), "dead_lettered: no"),
    "error as the reason": (
        lambda: fail(DeadLetter(ExceptionGroup("outer", [OSError("full")]))),
        "dead_lettered: ExceptionGroup: outer (1 sub-exception); caused by OSError: full",
    ),
    "verdict with a cause": (
        lambda: fail(DeadLetter("no"), OSError("full")),
        "dead_lettered: no; caused by OSError: full",
    ),
}


@pytest.mark.parametrize("is_blocking", [True, False])
def test_every_way_for_a_handler_to_end_is_settled_as_it_was_meant(keylane, options, api, is_blocking):
    def handle(message):
        if next(started) == len(ENDINGS):
            consumers.result().stop()
        return ENDINGS[message.key][0]()

    async def with_asyncio():
        async with AsyncKeylane(**options) as client:
            consumers.set_result(client.consume("billing", handle))
            await asyncio.wait_for(consumers.result().wait(), PATIENCE)

    api.subscribe()
    api.publish(*ENDINGS)
    started, consumers = itertools.count(1), Future()
    if is_blocking:
        consumers.set_result(keylane.consume("billing", handle))
        consumers.result().wait(PATIENCE)
    else:
        asyncio.run(with_asyncio())
    assert api.endings() == {key: expected for key, (_, expected) in ENDINGS.items()}


def in_another_process(message: Message) -> None:
    if message.key == "retry":
        raise Retry("rate limited", after="1h")
    if message.key == "error":
        raise OSError("the disk is full")


def test_messages_and_verdicts_pass_through_a_process_pool(keylane, api):
    api.subscribe()
    api.publish("retry", "error", "healthy")
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool,
        keylane.consume("billing", lambda message: pool.submit(in_another_process, message).result(), concurrency=1),
    ):
        api.await_stats(backlog=2)

    failures = {"retry": "retrying: rate limited", "error": "retrying: OSError: the disk is full"}
    assert api.endings() == failures | {"healthy": "acked"}
    copy = pickle.loads(pickle.dumps(FailedAt(2, Release(after="1m"))))
    assert (copy.index, type(copy.error), copy.error.after) == (2, Release, "1m")
