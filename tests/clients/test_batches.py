import json
from datetime import UTC, datetime, timedelta

from rig import eventually
from rig.proxy import Gate, drop_reply, drop_request, refuse


def receipts(call):
    return [message["receipt"] for message in json.loads(call.reply.body)["messages"]]


def subscribe(api, **settings):
    """Once it has caught up, messages that are published together reach their lanes together."""
    api.subscribe(**settings)
    api.await_stats(catching_up=False)


def test_a_key_comes_in_order_in_batches_that_one_receipt_acks(client, proxy, api):
    subscribe(api)
    ids = api.publish(*["ann"] * 7)
    client.consume_batches(3, concurrency=1)
    for expected in (ids[:3], ids[3:6], ids[6:]):
        handler = client.started()
        assert handler["batch"] == expected
        client.finish(handler)

    api.await_stats(backlog=0)
    calls = proxy.calls("receive")
    assert [call.body["ack"] for call in calls[1:4]] == [receipts(call)[-1:] for call in calls[:3]]
    assert not proxy.calls("ack")
    assert [api.outcomes(message_id) for message_id in ids] == [["acked"]] * 7


def test_each_key_has_a_batch_and_a_handler_of_its_own(client, api):
    subscribe(api)
    ids = api.publish(*["ann", "bob", "cy"] * 4)
    client.consume_batches(4, concurrency=3)

    batches = {handler["key"]: handler["batch"] for handler in (client.started() for _ in range(3))}
    assert batches == {"ann": ids[0::3], "bob": ids[1::3], "cy": ids[2::3]}


def test_a_consumer_of_single_messages_does_not_ask_for_batches(client, proxy, api):
    subscribe(api)
    first, _ = api.publish("ann", "ann")
    client.consume()

    assert client.started()["batch"] == [first]
    assert not {"max_per_key", "max_keys"} & proxy.calls("receive")[0].body.keys()


def test_a_plain_error_fails_the_first_message_alone(client, api):
    subscribe(api, retry={"initial_backoff": "0s"})
    ids = api.publish(*["ann"] * 3)
    client.consume_batches(3)
    for attempt, verdict in enumerate(("throw", "crash", "ack"), 1):
        handler = client.started()
        assert (handler["batch"], handler["attempt"]) == (ids, attempt)
        client.finish(handler, verdict, error="no")

    api.await_stats(backlog=0)
    assert [api.outcomes(message_id) for message_id in ids] == [["nacked", "nacked", "acked"], ["acked"], ["acked"]]


def test_a_failure_at_a_message_acks_those_before_it(client, api):
    subscribe(api, retry={"initial_backoff": "0s"})
    ids = api.publish(*["ann"] * 5)
    client.consume_batches(5, concurrency=1)
    client.finish(client.started(), "throw", at=2, error="card declined")

    retried = client.started()
    assert (retried["batch"], retried["attempt"]) == (ids[2:], 2)
    assert "card declined" in api.attempts(ids[2])[0]["error"].splitlines()[0]
    client.finish(retried, "release", at=1)
    released = client.started()
    assert (released["batch"], released["attempt"]) == (ids[3:], 1)
    client.finish(released, "dead_letter", at=1, error="no such customer")

    api.await_stats(backlog=0, dead_letters=1)
    [letter] = api.call("GET", "subscriptions/billing/dead-letters")["items"]
    assert (letter["id"], letter["error"], letter["attempts"]) == (ids[4], "no such customer", 1)
    assert [api.outcomes(m) for m in ids[:4]] == [["acked"], ["acked"], ["nacked", "acked"], ["released", "acked"]]


def test_a_failure_at_a_message_can_ask_for_a_delay_through_dropped_replies(client, proxy, api):
    subscribe(api)
    ids = api.publish(*["ann"] * 3)
    proxy.spoil("ack", drop_reply)
    proxy.spoil("nack", drop_reply)
    client.consume_batches(3)
    client.finish(client.started(), "retry", at=1, error="rate limited", after="2d")

    eventually("the nack is repeated", lambda: proxy.await_calls("nack", 2)[1].reply)
    assert [api.outcomes(message_id) for message_id in ids] == [["acked"], ["nacked"], []]
    [lane] = api.call("GET", "subscriptions/billing/lanes")["items"]
    assert (lane["head_id"], lane["last_error"]) == (ids[1], "rate limited")
    assert datetime.fromisoformat(lane["next_attempt_at"]) > datetime.now(UTC) + timedelta(days=1)


def test_a_failure_is_not_charged_to_an_earlier_message_whose_ack_failed(client, proxy, api):
    subscribe(api)
    ids = api.publish(*["ann"] * 3)
    proxy.spoil("ack", refuse(403, "forbidden"))
    client.consume_batches(3)
    client.finish(client.started(), "dead_letter", at=2, error="no")

    again = client.started()
    assert (again["batch"], again["attempt"], api.stats()["dead_letters"]) == (ids, 1, 0)


def test_a_failure_outside_the_batch_acks_nothing_and_says_so(client, api):
    subscribe(api)
    ids = api.publish("ann", "ann")
    client.consume_batches(5)
    client.finish(client.started(), "dead_letter", at=2, error="no")

    eventually("the first has failed", lambda: api.outcomes(ids[0]) == ["nacked"])
    assert "failed at index 2 of a batch of 2" in api.attempts(ids[0])[0]["error"]
    assert (api.stats()["backlog"], api.stats()["dead_letters"]) == (2, 0)


def test_a_busy_consumer_leaves_other_keys_unleased(client, proxy, api):
    subscribe(api)
    api.publish(*"abcdef")
    client.consume_batches(5, concurrency=2)
    first, _ = client.started(), client.started()
    assert (api.stats()["in_flight"], api.stats()["lanes"]["ready"]) == (2, 4)
    client.finish(first)
    assert client.started()["key"] == "c"
    assert [(call.body["max_keys"], call.body["max_messages"]) for call in proxy.calls("receive")] == [(2, 10), (1, 5)]

    others = client.call("receive", "billing", max_messages=10, max_keys=2)["messages"]
    assert [(message["key"], message["attempt"]) for message in others] == [("d", 1), ("e", 1)]
    assert client.unread() == []


def test_more_handlers_than_one_receive_can_fill_are_all_used(client, proxy, api):
    subscribe(api)
    api.publish(*map(str, range(151)))
    client.consume_batches(99, concurrency=150)
    for _ in range(150):
        client.started()

    asked = [(call.body["max_keys"], call.body["max_messages"]) for call in proxy.calls("receive")]
    assert (asked, api.stats()["in_flight"]) == ([(100, 100), (50, 100)], 150)


def test_batches_are_extended_with_a_receipt_each(client, proxy, api):
    subscribe(api, lease="9s")
    ids = api.publish("ann", "ann", "bob", "bob")
    client.consume_batches(4, concurrency=2)
    running = [client.started(), client.started()]
    # Three extensions span a whole lease.
    assert [len(call.body["receipts"]) for call in proxy.await_calls("extend", 4)[:4]] == [2] * 4
    assert client.unread() == []
    for handler in running:
        client.finish(handler)

    api.await_stats(backlog=0)
    assert [api.outcomes(message_id) for message_id in ids] == [["acked"]] * 4


def test_a_batch_that_is_cut_off_is_told_and_released(client, proxy, api):
    subscribe(api)
    api.publish("ann", "ann")
    proxy.spoil("extend", *[drop_request] * 10_000)
    proxy.spoil("receive", lambda forward: forward(), Gate(then=drop_request))
    client.consume_batches(3, concurrency=1, lease="1s")
    handler = client.started()

    client.await_lost(handler)
    client.finish(handler, "throw", at=1, error="interrupted")
    proxy.await_calls("receive", 2)
    assert [call.body["action"] for call in proxy.calls("nack")] == ["release"]
    assert client.unread() == []


def test_a_stop_waits_for_a_running_batch(client, api):
    subscribe(api)
    ids = api.publish("ann", "ann", "ann", "bob")
    consumer = client.consume_batches(5, concurrency=1)
    handler = client.started()
    client.call("stop")
    assert (api.stats()["in_flight"], client.unread()) == (1, [])

    client.finish(handler, "throw", at=1, error="no")
    client.result(consumer)
    assert [api.outcomes(message_id) for message_id in ids] == [["acked"], ["nacked"], [], []]


def test_a_stop_releases_a_batch_that_was_on_its_way(client, proxy, api):
    subscribe(api)
    ids = api.publish("ann", "ann")
    never = Gate(then=drop_request)
    proxy.spoil("receive", lambda forward: forward() and never(forward))
    consumer = client.consume_batches(2)
    eventually("the batch is leased", lambda: api.stats()["in_flight"])
    client.call("stop")

    client.result(consumer)
    assert [api.outcomes(message_id) for message_id in ids] == [["released"], []]
    assert (api.stats()["in_flight"], client.unread()) == (0, [])


def test_a_bad_option_is_refused_before_any_call(client, proxy):
    for max_per_key, concurrency, reason in ((0, 1, "1 to 100"), (101, 1, "1 to 100"), (5, 0, "1 to 1,000")):
        error = client.error(client.consume_batches(max_per_key, concurrency=concurrency))
        assert (error["code"], reason in error["detail"]) == ("misuse", True), error
    assert proxy.record == []
