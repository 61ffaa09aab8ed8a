"""What only Python can do with effects, and `keylane.testing`."""

import asyncio
import copy
import dataclasses
import pickle
import threading
from datetime import UTC, datetime, timedelta

import pytest

from keylane import DeadLetter, FailedAt, Keylane, Message, testing
from rig.manual import blocks


def add_up(messages):
    for index, message in enumerate(messages):
        message.set_state((message.state or 0) + message.payload)
        message.publish("totals", message.state)
        if message.payload < 0:
            raise FailedAt(index, DeadLetter("negative"))


def payloads(effects):
    return [follow_up["payload"] for follow_up in effects.published]


def test_the_handlers_of_the_manual_and_the_readme_pass_their_tests():
    [handler], [test] = (blocks("clients.md", heading, "python") for heading in ("Steps", "Testing a handler"))
    [_, readme] = blocks("../clients/python/README.md", "keylane", "python")
    for program in (handler + test, readme):
        exec(program, {})


def test_a_made_up_message_has_what_it_was_given_as_json_would_bring_it():
    at = datetime(2030, 1, 1, tzinfo=UTC)
    message = testing.message({1: (2,)}, key=7, state=(1,), headers={"a": "b"}, attempt=3, published_at=at)

    assert (message.payload, message.key, message.state) == ({"1": [2]}, "7", [1])
    assert (message.headers, message.attempt, message.published_at) == ({"a": "b"}, 3, at)


def test_a_batch_folds_its_state_in_blocking_code_and_in_asyncio():
    async def handle(messages):
        await asyncio.sleep(0)
        add_up(messages)
        messages.clear()

    effects = testing.run(add_up, testing.batch([1, 2, 3], state=10))
    assert (effects.state, payloads(effects)) == (16, [11, 13, 16])
    assert asyncio.run(testing.run_async(handle, testing.async_batch([1, 2, 3], state=10))) == effects
    assert asyncio.run(testing.run_async(lambda m: m.clear_state(), testing.async_message(state=1))).state is None


def test_a_run_that_fails_raises_and_keeps_only_the_effects_of_acked_messages():
    batch = testing.batch([1, -1, 3], state=10)
    with pytest.raises(FailedAt):
        testing.run(add_up, batch)
    assert (testing.effects_of(batch).state, payloads(testing.effects_of(batch))) == (11, [11])

    message = testing.message(state=10)
    with pytest.raises(DeadLetter):
        testing.run(lambda message: message.set_state(1) or DeadLetter("returned"), message)
    assert testing.effects_of(message).state == 10


def test_a_timer_that_is_armed_and_cancelled_needs_the_stream():
    def handle(message):
        message.publish("orders", 1, timer="first", delay="1h")
        message.publish("orders", 2, timer="second", delay="1h", cancel_timers=["first"])
        message.cancel_timer("second")

    with pytest.raises(ValueError, match="stream="):
        testing.run(handle, testing.message())
    effects = testing.run(handle, testing.message(stream="orders"))
    assert (effects.published, effects.cancelled_timers) == ([], ["first", "second"])
    assert payloads(testing.run(handle, testing.message(stream="other"))) == [1, 2]


def test_misuse_of_the_helpers_says_what_to_change():
    testing.run(print, used := testing.message())
    with pytest.raises(ValueError, match="make a new one"):
        testing.run(print, used)
    with pytest.raises(ValueError, match="one batch"):
        testing.run(print, [testing.message(), testing.message()])
    with pytest.raises(ValueError, match="at least one"):
        testing.batch([])
    with pytest.raises(TypeError, match="sate"):
        testing.message(sate=1)


def test_a_bad_value_raises_when_it_is_recorded_and_leaves_nothing():
    message = testing.message(state=1)
    for bad in (float("nan"), {1}, [b"x"], {1: "a", "1": "b"}, timedelta(-1), "\ud800"):
        for record in (message.set_state, lambda value: message.publish("emails", value), message.cancel_timer):
            with pytest.raises((TypeError, ValueError)):
                record(bad)
    with pytest.raises(TypeError, match="list of names"):
        message.publish("emails", 1, cancel_timers="expiry")

    assert testing.effects_of(message) == testing.Effects(state=1, published=[], cancelled_timers=[])


def test_a_value_is_recorded_as_it_was_at_the_call():
    def handle(messages):
        first, second = messages
        first.state.append("set")
        first.set_state(first.state)
        first.publish("emails", first.state)
        first.state.append("never set")
        assert second.state == ["set"]

    effects = testing.run(handle, testing.batch([1, 2], state=[]))
    assert (effects.state, payloads(effects)) == (["set"], [["set"]])


def test_a_message_that_no_consumer_will_settle_refuses_effects():
    message = testing.message(state=1)
    dataclasses.replace(message, payload="decoded").set_state(2)
    pickled = pickle.loads(pickle.dumps(message))
    by_hand = Message("id", 0, "ann", None, {}, datetime.now(UTC), 1, 1, threading.Event())

    assert (pickled.state, by_hand.state) == (2, None)
    for detached in (pickled, by_hand):
        with pytest.raises(RuntimeError, match="would be lost"):
            detached.set_state(3)


def test_a_copy_of_a_message_takes_its_own_state_and_no_other_of_its_batch():
    alone, (first, *_, last) = testing.message(state="x" * 1000), testing.batch([None] * 100, state="x" * 1000)
    assert len(pickle.dumps(last)) < 2 * len(pickle.dumps(alone))

    copy.copy(first).set_state("set")
    assert (first.state, last.state, copy.deepcopy(last).state) == ("set", "set", "set")


def test_steps_by_hand_are_checked_and_get_the_trace_context_of_the_callers_thread(api):
    api.subscribe()
    api.publish("ann", "ann")
    follow_up = {"stream": "emails", "key": "ann", "payload": 1}
    with Keylane(url=api.broker.url, api_key=api.key, traceparent=lambda: threading.current_thread().name) as keylane:
        [first] = keylane.receive("billing", wait="10s")["messages"]
        with pytest.raises(ValueError, match="two keys"):
            keylane.steps("billing", [{"receipt": first["receipt"], "state": {1: "a", "1": "b"}}])
        steps = [{"receipt": first["receipt"], "publish": [follow_up]}]
        [second] = keylane.receive("billing", steps=steps, wait="10s")["messages"]
        keylane.steps("billing", [{"receipt": second["receipt"], "publish": [follow_up]}])

    api.await_stats(backlog=0, forwarding=0)
    assert [email["headers"] for email in api.log("emails")] == [{"traceparent": threading.current_thread().name}] * 2
