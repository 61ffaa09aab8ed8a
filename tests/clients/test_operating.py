import json
import uuid

from rig.proxy import Reply, drop_reply


def column(items, field):
    return [item[field] for item in items]


def test_settings_are_put_read_and_deleted(client):
    client.call("put_stream", "orders", dedup_window="1h", limits={"max_backlog_per_key": 5})
    client.call("put_subscription", "billing", stream="orders", retry={"max_attempts": "unlimited"})

    stream, subscription = client.call("stream", "orders"), client.call("subscription", "billing")
    assert (stream["dedup_window"], stream["limits"]["max_backlog_per_key"]) == ("1h", 5)
    assert subscription["retry"]["max_attempts"] == "unlimited"
    client.call("delete_subscription", "billing")
    assert (column(client.call("streams"), "name"), client.call("subscriptions")) == (["orders"], [])
    client.call("delete_stream", "orders")
    assert client.call("streams") == []


def test_optional_settings_survive_being_read_and_put_back(client, api):
    optional = {
        "filter": {"key_prefix": "eu/", "headers": {"event_type": "paid", "schemaVersion": "2"}},
        "rate_limit": {"per_key": {"messages": 5, "per": "1s"}, "total": {"messages": 900, "per": "1m"}},
        "fairness": {"separator": "/", "max_in_flight": 3},
        "dead_letter_stream": "failed",
        "sqs": {
            "delay": "5s",
            "wait": "20s",
            "max_message_size": "2Ki",
            "content_based_deduplication": True,
            "deduplication_scope": "message_group",
            "fifo_throughput_limit": "per_message_group_id",
            "tags": {"cost_center": "7", "OwnedBy": "shop", "key": ""},
        },
    }

    def read_and_put_back():
        read = client.call("subscription", "billing")
        settings = {name: read[name] for name in read.keys() - {"name", "managed_by", "retained", "stats"}}
        client.call("put_subscription", "billing", **settings)
        stored = api.call("GET", "subscriptions/billing")
        return {name: stored[name] for name in optional}

    api.subscribe()
    api.call("PUT", "streams/failed", {})
    assert read_and_put_back() == dict.fromkeys(optional)
    client.call("put_subscription", "billing", stream="orders", **optional)
    error = client.error(client.start("put_subscription", "billing", stream="orders", fairness={"separator": ""}))
    assert (error["code"], "fairness.separator" in error["detail"]) == ("invalid_request", True)
    assert read_and_put_back() == optional


def test_the_stats_and_the_diagnosis_show_what_flow_control_holds_back(client, api):
    api.subscribe(
        filter={"key_prefix": "eu-"},
        rate_limit={"per_key": {"messages": 2, "per": "1d"}},
        fairness={"separator": "/", "max_in_flight": 1},
    )
    api.await_stats(catching_up=False)
    ids = api.publish("eu-a/1", "eu-a/1", "eu-a/1", "eu-b/1", "eu-b/2", "us-c/1")
    batch = client.call("receive", "billing", max_messages=2, max_per_key=3, wait="10s")["messages"]
    assert column(batch, "id") == ids[:2]
    client.call("receive", "billing", ack=[batch[-1]["receipt"]])

    stats = client.call("stats", "billing")
    assert (stats["filtered"], stats["groups"], stats["groups_at_limit"], stats["lanes"]["throttled"]) == (1, 2, 1, 1)
    assert {"rate_limit", "group_limit"} <= set(column(client.call("diagnosis", "billing")["findings"], "cause"))


def test_api_keys_are_made_listed_and_deleted(client):
    made = client.call("create_api_key", "checkout", publish=["orders"])
    assert made["api_key"].startswith("vk_")
    assert [key["publish"] for key in client.call("api_keys") if key["id"] == made["id"]] == [["orders"]]

    client.call("delete_api_key", made["id"])
    assert made["id"] not in column(client.call("api_keys"), "id")


def test_a_key_comes_with_aws_credentials_only_if_they_are_asked_for(client):
    made = client.call("create_api_key", "checkout", publish=["orders"], sqs=True)
    assert made["id"].removeprefix("vk_").upper() in made["aws_access_key_id"]
    assert len(made["aws_secret_access_key"]) == 40
    assert not client.call("create_api_key", "plain", publish=["orders"]).get("aws_secret_access_key")


def test_an_older_broker_is_sent_nothing_of_sqs_unless_it_is_given(client, api, proxy):
    api.subscribe()
    client.call("put_subscription", "billing", stream="orders")
    client.call("create_api_key", "checkout", publish=["orders"])
    sent = [call.body for call in proxy.record]
    assert len(sent) == 2
    assert not {"sqs", "dead_letter_stream"} & set().union(*sent)


def test_a_message_is_traced_by_the_uuid_that_sqs_knows_it_by(client, api):
    [message_id] = api.publish("ann")
    digits = message_id.removeprefix("msg_")
    as_uuid = uuid.UUID(f"{digits[:12]}4{digits[12:15]}8{digits[15:]}")
    assert client.call("trace", str(as_uuid))["id"] == message_id


def test_a_list_is_read_through_all_its_pages_with_its_selectors(client, api):
    api.publish(*["a&b +é/1", "other"] * 150)
    found = client.call("browse", "orders", key_prefix="a&b +é", from_offset=10, from_time="2020-01-01T05:30:00+05:30")
    assert column(found, "offset") == list(range(10, 300, 2))


def test_a_scheduled_message_is_listed_cancelled_and_traced(client):
    message_id = client.result(*client.publish({"key": "ann", "payload": 1, "deliver_at": "2999-01-01T00:00:00Z"}))[
        "id"
    ]
    assert column(client.call("scheduled", "orders", key="ann"), "id") == [message_id]

    client.call("cancel_scheduled", "orders", message_id)
    assert client.call("trace", message_id)["state"] == "cancelled"


def test_messages_are_leased_and_settled_by_hand(client, api):
    api.subscribe()
    api.publish("ann", "bob")
    received = client.call("receive", "billing", max_messages=2, wait="10s", consumer="by-hand")
    ann, bob = column(received["messages"], "receipt")

    [extended] = client.call("extend", "billing", [ann], lease="1h")
    assert extended["lease_expires_at"] > received["messages"][0]["lease_expires_at"]
    assert [(c["consumer"], c["in_flight"]) for c in client.call("consumers", "billing")] == [("by-hand", 2)]
    assert column(client.call("ack", "billing", [ann, "damaged"]), "status") == ["ok", "lease_lost"]
    assert column(client.call("nack", "billing", [bob], error="no"), "status") == ["ok"]
    assert column(client.call("lanes", "billing", state="retrying"), "last_error") == ["no"]
    assert client.call("unblock", "billing", key="bob")["count"] == 1
    assert client.call("stats", "billing")["lanes"]["ready"] == 1


def test_lanes_are_paused_skipped_and_replayed_on_the_record(client, api):
    api.subscribe()
    first, _ = api.publish("ann", "bob")

    assert client.call("pause", "billing", key_prefix="a")["count"] == 1
    assert column(client.call("pauses", "billing"), "key_prefix") == ["a"]
    assert client.call("resume", "billing", key_prefix="a")["count"] == 1
    assert client.call("skip", "billing", first)["count"] == 1
    seek = client.call("seek", "billing", to="earliest")
    assert (seek["replayed"], seek["backlog"]) == (1, 2)
    assert client.call("operation", seek["operation_id"])["state"] == "done"
    assert column(client.call("operations", subscription="billing"), "action") == ["seek", "skip", "resume", "pause"]


def test_dead_letters_are_grouped_redriven_and_discarded(client, api):
    api.subscribe()
    api.publish("ann", "bob", "cy")
    receipts = column(client.call("receive", "billing", max_messages=3, wait="10s")["messages"], "receipt")
    client.call("nack", "billing", receipts, action="dead_letter", error="card 17 declined")

    [group] = client.call("dead_letter_groups", "billing")
    assert column(client.call("dead_letters", "billing", signature=group["signature"]), "key") == ["ann", "bob", "cy"]
    assert client.call("discard", "billing", all=True, dry_run=True)["count"] == 3
    assert client.call("redrive", "billing", key="ann")["count"] == 1
    assert client.call("discard", "billing", all=True)["count"] == 2


def test_an_operation_that_goes_on_is_followed_to_its_end(client, proxy, api):
    def as_if_running(forward):
        operation = json.loads(forward().body)["operation_id"]
        record = api.call("GET", f"operations/{operation}") | {"state": "running", "result": None}
        proxy.spoil(operation, lambda _: Reply(200, {}, json.dumps(record).encode()))
        return Reply(202, {}, json.dumps({"operation": operation}).encode())

    api.subscribe()
    api.publish("ann", "bob")
    proxy.spoil("seek", as_if_running)

    seek = client.call("seek", "billing", to="latest", skip_earlier=True)
    assert (seek["skipped"], len(proxy.calls(seek["operation_id"]))) == (2, 2)


def test_an_operation_that_is_cancelled_while_it_is_followed_is_a_conflict(client, proxy, api):
    def as_if_cancelled(forward):
        operation = json.loads(forward().body)["operation_id"]
        record = api.call("GET", f"operations/{operation}") | {"cancelled_by": "ada"}
        proxy.spoil(operation, lambda _: Reply(200, {}, json.dumps(record).encode()))
        return Reply(202, {}, json.dumps({"operation": operation}).encode())

    api.subscribe()
    proxy.spoil("seek", as_if_cancelled)
    assert client.error(client.start("seek", "billing", to="earliest"))["code"] == "conflict"


def test_cancelling_an_operation_that_has_ended_changes_nothing(client, api):
    api.subscribe()
    record = client.call("cancel_operation", client.call("pause", "billing")["operation_id"])
    assert (record["state"], record["cancelled_by"]) == ("done", None)


def test_fields_from_a_later_broker_do_no_harm(client, proxy, api):
    def with_more(change):
        def fault(forward):
            reply = json.loads(forward().body)
            change(reply)["from_a_later_release"] = {"count": 1}
            return Reply(200, {}, json.dumps(reply).encode())

        return fault

    api.subscribe()
    operation = client.call("pause", "billing")["operation_id"]
    proxy.spoil("diagnosis", with_more(lambda reply: reply["findings"][0]))
    proxy.spoil(operation, with_more(lambda reply: reply))

    assert "paused" in column(client.call("diagnosis", "billing")["findings"], "cause")
    assert client.call("operation", operation)["action"] == "pause"


def test_a_dropped_reply_does_nothing_twice(client, proxy, api):
    api.subscribe()
    for verb in ("seek", "billing", "api-keys"):
        proxy.spoil(verb, drop_reply)

    client.call("seek", "billing", to="earliest")
    assert len(api.call("GET", "operations")["items"]) == 1
    error = client.error(client.start("create_api_key", "checkout", manage=True))
    assert (error["code"], error["outcome_unknown"]) == ("no_reply", True)
    assert column(api.call("GET", "api-keys")["items"], "name").count("checkout") == 1
    client.call("delete_subscription", "billing")
    assert api.call("GET", "subscriptions")["items"] == []
