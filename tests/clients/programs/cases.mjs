// What only JavaScript can do to its client. `cases.mjs NAME` runs one of these for `../test_typescript.py`.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createWriteStream } from "node:fs";
import { createServer, Socket } from "node:net";
import { PassThrough, Readable, Writable } from "node:stream";
import { setImmediate as nextTurn } from "node:timers/promises";
import { inspect } from "node:util";
import { runInNewContext } from "node:vm";
import { Worker } from "node:worker_threads";

import { DeadLetter, FailedAt, Keylane, Release, Retry } from "../../../clients/typescript/dist/index.js";
import { runHandler } from "../../../clients/typescript/dist/testing.js";

const keylane = new Keylane({ traceparent: () => "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01" });
const publish = (payload, more) => keylane.publish("orders", { key: "ann", payload, ...more });
const BAD_DATE = new Date("31/01/2030");
const BAD_CARD = new Error("declined");

class Money {
  #cents = 5;
  get cents() {
    return this.#cents;
  }
}

class Order {
  id = 7;
  total = () => 5;
}

async function badOptions() {
  for (const bad of [BAD_DATE, runInNewContext("new Date(NaN)"), NaN, Infinity, () => 1, Symbol(), new Set(["a"])]) {
    for (const call of [
      () => keylane.discard("billing", { all: true, deadBefore: bad }),
      () => keylane.redrive("billing", { all: true, limit: bad }),
      () => keylane.pause("billing", { key: bad }),
      () => keylane.createApiKey("checkout", { manage: true, expiresAt: bad }),
      () => keylane.putStream("orders", { limits: { maxBacklog: bad } }),
      () => keylane.putSubscription("billing", { stream: "orders", filter: bad }),
      () => keylane.nack("billing", ["receipt"], { retryAfter: bad }),
      () => keylane.deadLetters("billing", { signature: bad }).next(),
      () => publish(1, { deliverAt: bad }),
    ]) {
      await assert.rejects(call, TypeError, `${call} with ${String(bad)}`);
    }
  }
  for (const bad of [42, new Map([["key", "ann"]]), Promise.resolve({ key: "ann" }), new Headers({ key: "ann" })]) {
    await assert.rejects(keylane.pause("billing", bad), TypeError);
    await assert.rejects(publish(1, { headers: bad }), TypeError);
  }
  for (const key of [["ann", "bob"], new Order()]) {
    await assert.rejects(keylane.deadLetters("billing", { key }).next(), TypeError);
  }
  await assert.rejects(keylane.publish("orders", [{ key: "ann", payload: 1 }]), TypeError);
  await assert.rejects(keylane.cancelTimer("orders", ["idle", "late"], { key: "ann" }), TypeError);
  await assert.rejects(keylane.cancelTimer("orders", "idle", { key: true }), TypeError);
  await assert.rejects(keylane.publish(undefined, { key: "ann", payload: 1 }), TypeError);
  const sparse = Object.assign([], { 0: { key: "ann", payload: 1 }, 2: { key: "ann", payload: 3 } });
  for (const batch of [sparse, new Array(1), [undefined]]) {
    await assert.rejects(keylane.publishBatch("orders", batch), /TypeError: the batch has no message at index/);
  }
  await assert.rejects(keylane.publishBatch("orders", [], { checkpoint: "outbox" }), TypeError);
  assert.throws(() => new Release({ after: "1s", scope: "tenant" }), TypeError);
  assert.throws(() => new Release({ scope: "group" }), TypeError);
  assert.throws(() => keylane.consume("billing", { concurrency: 2 }), TypeError);
  assert.throws(() => keylane.consume("billing", () => {}, { timeout: 5000 }), TypeError);
}

async function pileUp() {
  const hasty = new Keylane({ maxQueuedBytes: 1000 });
  for (let payload = 0; payload < 50; payload++) hasty.publish("orders", { key: "ann", payload });
}

async function unknownOptions() {
  new Keylane({ retry_for: "1s" });
  new Release({ delay: "1s" });
  new Retry("later", { after: "1s", attempts: 3 });
  await keylane.consume("billing", () => {}, { concurency: 2, maxPerKey: 5 })({ deadline: "1s" });
  await keylane.publish("orders", { key: "a", payload: 1 }, { deliverAt: "2030-01-01T00:00:00Z" });
}

async function nullOptions() {
  const client = new Keylane({ maxQueuedBytes: null, retryFor: null });
  const options = { concurrency: null, lease: null, timeout: null, name: null, onError: null };
  const stop = client.consume("billing", () => void stop({ timeout: null }), options);
  await stop.done;
}

async function search() {
  assert((await keylane.search("8891").next()).done);
}

async function list() {
  for await (const { name } of keylane.streams()) console.log(name);
}

async function badPayloads() {
  const cycle = {};
  cycle.self = cycle;
  const built = [new Map(), new Set(), new ArrayBuffer(1), new Int16Array(1), /x/, new Error(), new Money()];
  built.push(Readable.from(["text"]), Object.create({ id: 7 }), Object.assign(Promise.resolve(), { id: 7 }));
  for (const bad of [...built, NaN, -Infinity, Object(NaN), BAD_DATE, Promise.resolve(), () => 1, Symbol(), cycle]) {
    for (const payload of [bad, [bad], { deep: { bad } }]) await assert.rejects(publish(payload), TypeError);
    await assert.rejects(keylane.publishBatch("orders", [{ key: "ann", payload: bad }]), TypeError);
    for (const field of ["after", "value"]) {
      const checkpoint = { name: "outbox", after: null, value: 1, [field]: { bad } };
      await assert.rejects(keylane.publishBatch("orders", [], { checkpoint }), TypeError);
    }
  }
  for (const inside of [undefined, new Uint8Array(1)]) await assert.rejects(publish([1, inside]), TypeError);
  await publish([new Order(), new Date(0), { toJSON: () => null }, runInNewContext("({ a: 1, b: undefined })")]);
}

async function refusedFetch() {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  await fetch(`http://127.0.0.1:${port}`);
}

async function inWorker() {
  const client = import.meta.resolve("../../../clients/typescript/dist/index.js");
  const code = `import { DeadLetter } from "${client}"; throw new DeadLetter("from a worker");`;
  await once(new Worker(new URL(`data:text/javascript,${encodeURIComponent(code)}`)), "exit");
}

const endings = {
  *generator() {
    const text = yield Promise.resolve("it ran");
    throw new DeadLetter(text);
  },
  async *async_generator() {
    yield;
    throw new DeadLetter("it ran");
  },
  *generator_that_succeeds() {
    yield;
  },
  promises: () => [7, nextTurn().then(() => Promise.reject(new DeadLetter("it ran")))],
  promises_that_all_fail: () => [Promise.reject(new DeadLetter("no")), nextTurn(new Retry("last", { after: "1h" }))],
  nested: () => [[7, new Set([nextTurn(new DeadLetter("it ran"))])]],
  listed: () => [null, new DeadLetter("listed")],
  uncalled: () => refusedFetch,
  results: () => [null, new Error("caught on purpose")],
  returned: () => new Retry("returned", { after: "1h" }),
  any: () => Promise.any([new DeadLetter("no"), new Retry("cautious", { after: "1h" })].map((e) => Promise.reject(e))),
  any_with_an_error: () => Promise.any([new DeadLetter("no"), new Error("unsure")].map((e) => Promise.reject(e))),
  wrapped_twice: () => Promise.any([Promise.reject(new FailedAt(0, new DeadLetter("inner")))]),
  worker: inWorker,
  nothing: () => Promise.reject(),
  object: () => Promise.reject(Object.assign(Object.create(null), { status: "teapot" })),
  reworded: () => Promise.reject(Object.assign(new Error("before"), { stack: "Error: before", message: "after" })),
  fetch: refusedFetch,
  error_as_the_reason: () => new DeadLetter(new TypeError("outer", { cause: new RangeError("too old") })),
  verdict_with_a_cause: () => Promise.reject(new DeadLetter("no card", { cause: new RangeError("too old") })),
};

async function endEveryWay() {
  let left = Object.keys(endings).length;
  for (const key of Object.keys(endings)) await keylane.publish("orders", { key, payload: null });
  const handler = (message) => {
    if (--left === 0) stop();
    // The message is the handler's to spoil.
    delete message.receipt;
    return endings[message.key]();
  };
  const stop = keylane.consume("billing", handler, { onError: () => assert.fail("the listener is broken") });
  await stop.done;
}

async function stopFromHandlers() {
  const shutDown = async () => void (await Promise.all([stop(), stop("SIGTERM", 15)]));
  let stop = keylane.consume("billing", shutDown, { concurrency: 1 });
  await stop.done;
  stop = keylane.consume("billing", () => [stop()], { concurrency: 1 });
  await stop.done;
  // One that does not wait for the stop sees it end only after its own ack.
  await new Promise((resolve) => (stop = keylane.consume("billing", () => void stop().then(resolve))));
  process.exit();
}

const source = () => Readable.from(["a", "b"]);
const sink = (error) => new Writable({ write: (_, __, done) => setImmediate(done, error) });
const full = () => sink(new Error("full"));
const log = sink();
const broken = () => new ReadableStream({ pull: (stream) => nextTurn().then(() => stream.error(new Error("cut"))) });

const streams = {
  piped: () => source().pipe(sink()),
  piped_and_fails: () => source().pipe(full()),
  ended_and_fails: () => full().end("a"),
  fails_at_the_end: () => source().pipe(new PassThrough({ flush: (done) => setImmediate(done, new Error("late")) })),
  file: () => source().pipe(createWriteStream("/dev/null/file")),
  listed: () => [source().pipe(sink()), source().pipe(full())],
  read: () => source().resume(),
  read_and_fails: () => Readable.fromWeb(broken()).resume(),
  transformed: () => source().pipe(new PassThrough()).resume(),
  destroyed() {
    const destination = new Writable({ write: () => destination.destroy() });
    return source().pipe(destination);
  },
  web() {
    const stream = broken();
    stream.pipeTo(new WritableStream()).catch(() => {});
    return stream;
  },
  stdout: () => source().pipe(process.stdout),
  log: () => source().pipe(log, { end: false }),
  same_log: () => source().pipe(log, { end: false }),
};

/** Runs each handler once, on a message that has its name as the key. */
async function handleEach(handlers, options) {
  let left = Object.keys(handlers).length;
  for (const key of Object.keys(handlers)) await keylane.publish("orders", { key, payload: null });
  const handler = (message) => {
    if (--left === 0) stop();
    return handlers[message.key](message);
  };
  const stop = keylane.consume("billing", handler, { onError: () => {}, ...options });
  await stop.done;
}

async function returnStreams() {
  await handleEach(streams);
  assert.equal(log.listenerCount("error"), 0);
}

async function returnOpenStreams() {
  const endless = () => new PassThrough().pipe(sink());
  const handlers = {
    socket: () => new Socket().setNoDelay(),
    stdout: () => process.stdout.end(),
    unread: source,
    web: () => new WritableStream(),
    endless,
    // If each were waited for, the program would outlast the test's patience.
    ...Object.fromEntries(Array.from({ length: 30 }, (_, index) => [`endless_${index}`, endless])),
  };
  await handleEach(handlers, { concurrency: 1 });
}

async function returnChildren() {
  // Each runs until its input ends, which is after its message is acked.
  const children = [];
  const start = () => children[children.push(spawn("cat")) - 1];
  const ended = spawn("true");
  await once(ended, "close");
  await runHandler(() => ended, { payload: 1 });
  await nextTurn();
  console.error("none so far");
  await handleEach({ listed: () => [start()], another: () => new Set([start()]) });
  for (const child of children) child.stdin.end();
}

async function inexactKeys() {
  for (const key of [2 ** 53, -(2 ** 53), 1e21, 0.1 + 0.2]) {
    const followUp = { stream: "emails", key, payload: 1 };
    for (const call of [
      () => publish(1, { key }),
      () => publish(1, { idempotencyKey: key }),
      () => publish(1, { timer: key, delay: "1h" }),
      () => publish(1, { cancelTimers: [key] }),
      () => keylane.publishBatch("orders", [{ key, payload: 1 }]),
      () => keylane.steps("billing", [{ receipt: "receipt", publish: [followUp] }]),
      () => keylane.receive("billing", { steps: [{ receipt: "receipt", publish: [followUp] }] }),
      () => keylane.state("billing", { key }),
      () => keylane.cancelTimer("orders", "idle", { key }),
      () => keylane.cancelTimer("orders", key, { key: "ann" }),
      () => keylane.browse("orders", { keyPrefix: key }).next(),
      () => keylane.discard("billing", { key }),
      async () => Promise.reject((await runHandler((m) => m.publish("emails", followUp), { payload: 1 })).error),
    ]) {
      await assert.rejects(call, /TypeError: .* not a safe integer/, `${call} with ${key}`);
    }
  }
}

async function exactKeys() {
  for (const key of [Number.MAX_SAFE_INTEGER, 2n ** 53n + 1n]) await publish({ key: 0.5 }, { key });
}

async function stopWithin() {
  const stop = keylane.consume("billing", () => new Promise(() => void stop("1ms")), { onError: () => {} });
  await stop.done;
}

async function surplusArguments() {
  const stop = keylane.consume("billing", () => {});
  // None of these is the user's mistake.
  await Promise.all([stop("SIGTERM", 15), stop(0), stop(new Event("abort")), keylane.flush("SIGINT", 2)]);
  await Promise.all([{ key: "ann", payload: 1 }].map(keylane.publish.bind(keylane, "orders")));
  await Promise.all([[{ key: "ann", payload: 1 }]].map(keylane.publishBatch.bind(keylane, "orders")));
  await keylane.nack("billing", [], {}).catch(() => {});
  await Promise.all([keylane.pause("billing", {}), keylane.putStream("orders", {}), keylane.receive("billing", {})]);
  await keylane.resume("billing", {});
  assert.equal(new DeadLetter("no card", BAD_CARD).cause, BAD_CARD);

  await Promise.all([stop(5000), stop("5 seconds"), keylane.flush("5s"), keylane.flush("5s")]);
  await keylane.redrive("billing", { all: true }, { limit: 1 });
  await runHandler((message) => message.publish("emails", { payload: 1 }, { delay: "1h" }), { payload: 1 });
  await runHandler((message) => message.cancelTimer("idle", "bob"), { payload: 1 });
}

async function printKey() {
  const made = await keylane.createApiKey("checkout", { publish: ["orders"], sqs: true });
  const isPrinted = (field) => inspect([made]).includes(made[field]);
  assert.deepEqual(["awsAccessKeyId", "awsSecretAccessKey", "apiKey"].map(isPrinted), [true, false, false]);
}

const cases = { badOptions, unknownOptions, nullOptions, badPayloads, list, pileUp, endEveryWay, stopFromHandlers };
Object.assign(cases, { returnStreams, returnOpenStreams, inexactKeys, exactKeys, stopWithin, surplusArguments });
Object.assign(cases, { returnChildren, search, printKey });
await cases[process.argv[2]]();
