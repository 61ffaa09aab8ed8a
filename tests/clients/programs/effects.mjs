// Effects, and the test helpers, as only JavaScript can use them. `effects.mjs NAME` runs one for
// `../test_typescript.py`.

import assert from "node:assert/strict";

import { DeadLetter, FailedAt, Keylane, Release } from "../../../clients/typescript/dist/index.js";
import { runBatchHandler, runHandler } from "../../../clients/typescript/dist/testing.js";

const run = (handler, more) => runHandler(handler, { key: "ann", payload: 1, ...more });

async function badEffects() {
  const mistakes = [
    ...[NaN, new Map(), () => 1, [undefined], undefined].flatMap((bad) => [
      (message) => message.setState(bad),
      (message) => message.publish("emails", { payload: bad }),
    ]),
    (message) => message.publish("emails", "a bare payload"),
    (message) => message.publish("emails", { payload: 1, deliverAt: new Date(NaN) }),
    (message) => message.publish(undefined, { payload: 1 }),
    (message) => message.cancelTimer(),
    (message) => message.cancelTimer(".."),
  ];
  for (const mistake of mistakes) {
    const handler = (message) => assert.throws(() => mistake(message), TypeError);
    const { outcome, error, state, published } = await run(handler);
    assert.deepEqual([outcome, error, state, published], ["ack", undefined, null, []], String(mistake));
  }
}

async function helpers() {
  const { state, published } = await run(
    ({ state, publish, setState }) => {
      const next = { big_one: state.big_one + 1n, at: new Date(0) };
      setState(next);
      publish("emails", { payload: next, idempotencyKey: "once" });
      next.big_one = "changed after it was recorded";
    },
    { state: { big_one: 2n ** 64n } },
  );
  assert.deepEqual(state, { big_one: 2n ** 64n + 1n, at: "1970-01-01T00:00:00.000Z" });
  assert.deepEqual(published, [{ stream: "emails", key: "ann", payload: state, idempotencyKey: "once" }]);

  const error = new DeadLetter("negative");
  const add = (messages) => {
    for (const [index, message] of messages.entries()) {
      message.setState(message.state + message.payload);
      message.cancelTimer(`timer ${index}`);
      if (message.payload < 0) throw new FailedAt(index, error);
    }
  };
  const batch = [1, 2, -4, 8].map((payload) => ({ payload }));
  assert.deepEqual(await runBatchHandler(add, batch, { state: 10 }), {
    outcome: "dead_letter",
    error,
    acked: 2,
    state: 13,
    published: [],
    cancelledTimers: ["timer 0", "timer 1"],
  });

  const armAndCancel = (message) => {
    for (const stream of ["orders", "emails"]) message.publish(stream, { payload: 1, timer: "expiry", delay: "1h" });
    message.cancelTimer("expiry");
  };
  const armed = async (stream) => (await run(armAndCancel, { stream })).published.map(({ stream }) => stream);
  assert.deepEqual([await armed("orders"), await armed(undefined)], [["emails"], []]);

  const { outcome, scope, retryAfter } = await run(() => new Release({ after: "1m", scope: "group" }));
  assert.deepEqual([outcome, scope, retryAfter], ["release", "group", "1m"]);

  let kept;
  assert.equal((await run((message) => (kept = message).clearState(), { state: 1 })).state, null);
  assert.throws(() => kept.setState(1), /the handler has ended/);
  assert.equal((await run(() => assert.fail(), { signal: AbortSignal.abort() })).outcome, "release");

  const [signal, other] = [AbortSignal.abort(), AbortSignal.abort()];
  await run((message) => (kept = message), { signal });
  for (const view of [kept, { ...kept }, Object.create(kept), new Proxy(kept, {})]) assert.equal(view.signal, signal);
  kept.signal = other;
  assert.equal({ ...kept }.signal, other);
}

async function bigState() {
  const keylane = new Keylane();
  const stop = keylane.consume("billing", ({ signal, ...message }) => {
    // A copy of a message is data alone, so it can be a payload.
    assert.deepEqual(structuredClone(message), message);
    assert.equal(signal.aborted, false);
    stop();
  });
  await stop.done;
  const count = keylane.consume("billing", ({ payload, state, setState }) => {
    setState({ total: (state?.total ?? 2n ** 64n) + 1n });
    if (payload === 2) count();
  });
  await count.done;
  assert.deepEqual((await keylane.state("billing", { key: "ann" })).state, { total: 2n ** 64n + 2n });
}

await { badEffects, helpers, bigState }[process.argv[2]]();
