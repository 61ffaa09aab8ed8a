"""What only JavaScript can do to its client. The programs are in `programs/cases.mjs`."""

import re
import subprocess

from rig import PATIENCE, ROOT
from rig.driver import environment
from rig.manual import blocks
from rig.proxy import answer, pages


def evaluate(source, **variables):
    # A package can import itself by name.
    command = ["node", "--input-type=module", "--eval", source]
    subprocess.run(command, cwd=ROOT / "clients/typescript", env=environment(**variables), check=True, timeout=PATIENCE)


def test_an_option_that_cannot_be_encoded_fails_before_anything_is_sent(program, proxy):
    program("cases.mjs", "badOptions")
    assert proxy.record == []


def test_a_key_with_aws_credentials_is_printed_without_its_secrets(program):
    program("cases.mjs", "printKey")


def test_an_unknown_option_is_warned_of(program, api):
    api.subscribe()
    warned = re.findall(r'KeylaneWarning: .* unknown option "(\w+)"', program("cases.mjs", "unknownOptions").stderr)
    assert warned == ["retry_for", "delay", "attempts", "concurency", "maxPerKey", "deadline", "deliverAt"]


def test_an_option_that_is_null_counts_as_left_out(program, api):
    api.subscribe()
    api.publish("ann")
    assert program("cases.mjs", "nullOptions").stderr == ""
    assert api.endings() == {"ann": "acked"}


def test_a_list_warns_once_of_what_the_broker_cannot_read(program, proxy):
    proxy.spoil("streams", *pages(["a", "b"], unreadable=["c", "d"]))
    ended = program("cases.mjs", "list")
    assert ended.stdout.split() == ["a", "b"]
    assert ended.stderr.count("the list of streams leaves out what the broker cannot read: c, d") == 1


def test_a_payload_that_json_would_change_is_refused(program, api):
    program("cases.mjs", "badPayloads")
    assert api.payloads() == [[{"id": 7}, "1970-01-01T00:00:00.000Z", None, {"a": 1}]]


def test_a_producer_that_ignores_the_bound_is_warned_once_and_loses_nothing(program, api):
    assert program("cases.mjs", "pileUp").stderr.count("far over maxQueuedBytes") == 1
    assert api.payloads() == list(range(50))


def test_every_way_for_a_handler_to_end_is_settled_as_it_was_meant(program, api):
    api.subscribe()
    stderr = program("cases.mjs", "endEveryWay").stderr
    assert "the listener is broken" in stderr
    assert "a handler returned a function" in stderr

    endings = api.endings()
    assert re.fullmatch(
        r"retrying: TypeError: fetch failed; caused by Error: connect ECONNREFUSED \S+", endings.pop("fetch")
    )
    assert endings == {
        "generator": "dead_lettered: it ran",
        "async_generator": "dead_lettered: it ran",
        "generator_that_succeeds": "acked",
        "promises": "dead_lettered: it ran",
        "promises_that_all_fail": "retrying: last",
        "nested": "dead_lettered: it ran",
        "listed": "dead_lettered: listed",
        "uncalled": "acked",
        "results": "acked",
        "returned": "retrying: returned",
        "any": "retrying: cautious",
        "any_with_an_error": "retrying: AggregateError: All promises were rejected; caused by DeadLetter: no; "
        "caused by Error: unsure",
        "wrapped_twice": "dead_lettered: inner",
        "worker": "dead_lettered: from a worker",
        "nothing": "retrying: undefined",
        "object": "retrying: [Object: null prototype] { status: 'teapot' }",
        "reworded": "retrying: Error: after",
        "error_as_the_reason": "dead_lettered: TypeError: outer; caused by RangeError: too old",
        "verdict_with_a_cause": "dead_lettered: no card; caused by RangeError: too old",
    }


def test_a_stream_that_a_handler_returns_settles_its_message(program, api):
    api.subscribe()
    assert program("cases.mjs", "returnStreams").stderr == ""

    endings = api.endings()
    assert "ENOTDIR" in endings.pop("file")
    assert "Premature close" in endings.pop("destroyed")
    assert endings == {
        **dict.fromkeys(["piped", "read", "transformed", "stdout", "log", "same_log"], "acked"),
        **dict.fromkeys(["piped_and_fails", "ended_and_fails", "listed"], "retrying: Error: full"),
        **dict.fromkeys(["read_and_fails", "web"], "retrying: Error: cut"),
        "fails_at_the_end": "retrying: Error: late",
    }


def test_a_returned_stream_that_stays_open_is_warned_of_once_and_holds_no_message(program, api):
    api.subscribe()
    assert program("cases.mjs", "returnOpenStreams").stderr.count("await pipeline(") == 1
    assert set(api.endings().values()) == {"acked"}


def test_a_returned_child_process_is_warned_of_once_and_holds_no_message(program, api):
    api.subscribe()
    before, after = program("cases.mjs", "returnChildren").stderr.split("none so far")
    assert (before, after.count("returned a running child process")) == ("", 1)
    assert set(api.endings().values()) == {"acked"}


def test_a_key_that_may_have_been_rounded_fails_before_anything_is_sent(program, proxy, api):
    program("cases.mjs", "inexactKeys")
    assert proxy.record == []
    program("cases.mjs", "exactKeys")
    assert [message["key"] for message in api.log()] == [str(2**53 - 1), str(2**53 + 1)]


def test_a_stop_takes_a_duration_as_its_limit(program, api):
    api.subscribe()
    [message_id] = api.publish("ann")
    program("cases.mjs", "stopWithin")
    assert api.call("GET", f"messages/{message_id}")["deliveries"][0]["state"] == "waiting"


def test_an_argument_that_is_ignored_is_warned_of(program, api):
    api.subscribe()
    assert re.findall(r"KeylaneWarning: (.*);", program("cases.mjs", "surplusArguments").stderr) == [
        "stop ignores argument 1, of type number",
        "stop ignores argument 1, of type string",
        "flush ignores argument 1, of type string",
        'redrive ignores the unknown option "limit" in argument 3',
        'publish ignores the unknown option "delay" in argument 3',
        "cancelTimer ignores argument 2, of type string",
    ]


def test_a_handler_may_wait_for_the_stop_of_its_consumer(program, api):
    api.subscribe()
    ids = api.publish("ann", "ann", "ann")
    program("cases.mjs", "stopFromHandlers")
    assert [api.outcomes(message_id) for message_id in ids] == [["acked"]] * 3


def test_an_effect_that_cannot_be_encoded_throws_in_the_handler_and_records_nothing(program):
    program("effects.mjs", "badEffects")


def test_the_test_helpers_give_a_handlers_effects_with_no_broker(program, proxy):
    program("effects.mjs", "helpers")
    assert proxy.record == []


def test_the_handlers_of_the_manual_and_the_readme_pass_their_tests():
    [handler], [test] = (blocks("clients.md", heading, "js") for heading in ("Steps", "Testing a handler"))
    [_, readme] = blocks("../clients/typescript/README.md", "keylane", "js")
    for source in (handler + test, readme):
        evaluate(source)


def test_a_big_integer_in_state_comes_back_as_a_bigint(program, api):
    api.subscribe()
    api.publish("ann", "ann", "ann")
    program("effects.mjs", "bigState")
    assert api.state("ann") == {"total": 2**64 + 2}


def test_a_search_warns_of_the_streams_that_it_leaves_out(program, proxy):
    proxy.spoil("search", answer(200, '{"items": [], "next": null, "unsearched": ["orders"]}'))
    assert "did not answer: orders" in program("cases.mjs", "search").stderr


def test_bytes_are_copied_at_the_call_and_come_back_as_a_buffer(program):
    program("payloads.mjs", "bytes")


def test_a_payload_that_the_codec_refuses_fails_alone_and_can_be_repaired(program, api):
    api.subscribe(retry={"max_attempts": 1})
    program("payloads.mjs", "refused")
    assert api.stats()["dead_letters"] == 0


def test_a_handler_cannot_ack_a_message_that_it_was_not_given(program, api):
    api.subscribe()
    program("payloads.mjs", "beyondTheBatch")
    assert "index 2 of a batch of 1" in api.attempts(api.log()[0]["id"])[0]["error"]


def test_the_manuals_codec_keeps_a_date_and_its_tracing_adds_nothing_without_an_sdk(api):
    [codec], [tracing] = blocks("clients.md", "Codecs", "js"), blocks("tracing.md", "Turn it on", "js")
    use = """
        await keylane.publish("orders", { key: "ann", payload: new Date(7) });
        const { value } = await keylane.browse("orders").next();
    """
    for source in (f"{codec}{use} if (value.payload.getTime() !== 7) process.exit(1);", tracing + use):
        evaluate(source, KEYLANE_URL=api.broker.url, KEYLANE_API_KEY=api.key)
    assert [message["headers"] for message in api.log()] == [{}, {}]
