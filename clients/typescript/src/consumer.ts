// The consumer's loop. It has `concurrency` slots, and each is free, promised to a receive, or taken by a lease
// until that is settled. So nothing is leased that cannot start at once.

import { randomUUID } from "node:crypto";
import { setMaxListeners } from "node:events";
import { hostname } from "node:os";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";

import { Caller } from "./callers.js";
import type { Drafter } from "./drafts.js";
import { isDuration, milliseconds, timerMilliseconds } from "./duration.js";
import { Effects, type EncodedStep } from "./effects.js";
import { isFinal, type KeylaneError } from "./errors.js";
import type { BatchOptions, Message, StepBatch, StepBatchHandler, Stop, StopOptions } from "./handlers.js";
import { handle } from "./handling.js";
import { encode } from "./json.js";
import { leaseLost, Leases, Loss } from "./leases.js";
import { checkOptions, checkSurplus } from "./options.js";
import { blame, toNack, verdictOn } from "./outcomes.js";
import { path } from "./paths.js";
import { unwrap } from "./payloads.js";
import { Roster } from "./roster.js";
import { fitting, type Halt, haltAmong, mayBlameSteps, type Rider, takeAlone, withSteps } from "./steps.js";
import { type Call, jittered, type Transport } from "./transport.js";
import type { Delivery, Duration, NackOptions, ReceiptResult, Received, StepResult, Subscription } from "./types.js";
import { isPlain } from "./values.js";
import { kindOf, Release } from "./verdicts.js";

const MAX_CONCURRENCY = 1000;
const RECEIVE_MESSAGES = 100;
/** Under the 15 s at which gateways often cut a request. */
const WAIT_MS = 10_000;
const OUTAGE_PAUSE_MS = 1000;
/** How long a stop waits to learn what a receive that it cut off had leased. */
const RECLAIM_TIMEOUT_MS = 5000;
/** How long past its limit a stop waits for the broker to take the last acks and releases. */
const LAST_CALLS_MS = 2000;
/** A call's first try gets this share of a lease, which leaves time for another on a new connection. */
const HURRIES_PER_LEASE = 6;
const SHORTEST_HURRY_MS = 250;

interface Lease {
  deliveries: Delivery[];
  /** The last receipt, which acks, extends or releases the whole lease. */
  receipt: string;
}

interface Stepped {
  halt: Halt | undefined;
  /** How many of the lease's messages the steps have settled. */
  settled: number;
  /** Whether the lease still has its slot, which a receive that carries its steps takes over. */
  hasSlot: boolean;
}

/** The leases in a reply, where the messages of a key are next to each other. */
function leasesIn(deliveries: Delivery[]): Lease[] {
  const leases: Lease[] = [];
  let start = 0;
  for (const [index, { key, receipt }] of deliveries.entries()) {
    if (deliveries[index + 1]?.key === key) continue;
    leases.push({ deliveries: deliveries.slice(start, index + 1), receipt });
    start = index + 1;
  }
  return leases;
}

export class Consumer {
  readonly #transport: Transport;
  readonly #route: string;
  readonly #subscription: string;
  readonly #drafter: Drafter;
  readonly #handler: StepBatchHandler;
  readonly #maxPerKey: number;
  readonly #name: string;
  readonly #timeout: Duration | undefined;
  readonly #listener: (error: unknown, message?: Message) => unknown;
  readonly #caller = new Caller();
  readonly #leases = new Leases();
  readonly #stopping = new AbortController();
  /** Ends every call, once a stop is out of time. */
  readonly #leaving = new AbortController();
  /** For each running handler, a function that settles its lease without it. */
  readonly #running = new Roster<(cause: Error) => void>();
  #hurryMs: number | undefined;
  /** Sent with every call, so that extending in time depends on no two clocks agreeing. */
  #lease: Duration | undefined;
  /** The one that the subscription reads, once that has been asked. */
  #stream: string | undefined;
  #free: number;
  readonly #acks: string[] = [];
  readonly #riders: Rider[] = [];
  #polling = false;
  #exchanging = false;
  #tasks = 0;
  #refusal: Error | undefined;
  #onIdle: (() => void) | undefined;

  constructor(
    transport: Transport,
    drafter: Drafter,
    subscription: string,
    handler: StepBatchHandler,
    options: BatchOptions,
  ) {
    const { concurrency = 10, maxPerKey, lease, timeout, name = hostname() } = options;
    if (lease !== undefined) milliseconds(lease);
    if (timeout !== undefined && milliseconds(timeout) === 0) throw new RangeError("timeout must be longer than 0s");
    if (!Number.isInteger(concurrency) || concurrency < 1 || concurrency > MAX_CONCURRENCY) {
      throw new RangeError("concurrency must be a whole number from 1 to 1,000");
    }
    if (!Number.isInteger(maxPerKey) || maxPerKey < 1 || maxPerKey > RECEIVE_MESSAGES) {
      throw new RangeError("maxPerKey must be a whole number from 1 to 100");
    }
    this.#transport = transport;
    this.#route = path`subscriptions/${subscription}`;
    this.#subscription = subscription;
    this.#drafter = drafter;
    this.#handler = handler;
    this.#maxPerKey = maxPerKey;
    this.#name = name;
    this.#timeout = timeout;
    this.#listener = options.onError ?? ((error) => console.error(`keylane: consuming ${subscription}:`, error));
    this.#lease = lease;
    this.#free = concurrency;
    setMaxListeners(0, this.#leaving.signal);
  }

  start(): Stop {
    const done = this.#run();
    const stop = (...given: unknown[]) => {
      const options = isDuration(given[0]) ? { timeout: given[0] } : given[0];
      if (isPlain(options)) this.#limitStop(options as StopOptions, done);
      // As a listener it is given other things, such as an event, an error or an exit status of 0. It must still stop.
      else if (options && typeof options !== "object") checkSurplus("stop", given, 0, 'give a limit such as "5s"');
      this.#stopping.abort();
      const stopped: Promise<void> = (async () => {
        await nextTurn();
        if (this.#caller.isWaiting()) return;
        await done.catch((refusal: unknown) => {
          // It need only be caught once, and `done` has it too.
          stopped.catch(() => undefined);
          throw refusal;
        });
      })();
      return stopped;
    };
    return Object.assign(stop, { done });
  }

  #limitStop(options: StopOptions, done: Promise<void>): void {
    const { timeout } = checkOptions("stop", options, ["timeout"]);
    if (timeout === undefined) return;
    let timer = setTimeout(() => {
      const running = this.#running.list();
      if (running.length > 0) this.#onError(timedOut(`the stop gave up on ${running.length} of its handlers`));
      for (const abandon of running) abandon(new Release());
      timer = setTimeout(() => this.#leaving.abort(timedOut("the stop gave up on the broker")), LAST_CALLS_MS);
    }, timerMilliseconds(timeout));
    const clear = () => clearTimeout(timer);
    done.then(clear, clear);
  }

  async #run(): Promise<void> {
    const { signal } = this.#stopping;
    let maxLease: Duration | null | undefined;
    try {
      if (this.#lease === undefined) {
        const settings = await this.#persist<Subscription>("GET", this.#route, { signal });
        ({ lease: this.#lease, stream: this.#stream, maxLease } = settings);
      }
    } catch (error) {
      if (signal.aborted) return;
      throw error;
    }
    // Under a shorter cap, a handler would otherwise hear long after its lease had run out.
    const leaseMs = Math.min(milliseconds(this.#lease), milliseconds(maxLease ?? this.#lease));
    this.#hurryMs = Math.max(leaseMs / HURRIES_PER_LEASE, SHORTEST_HURRY_MS);
    this.#leases.start(leaseMs, async (receipts) => {
      const body = encode({ receipts, lease: this.#lease });
      return (await this.#within<{ results: ReceiptResult[] }>(leaseMs, "extend", body)).results;
    });
    await new Promise<void>((resolve) => {
      this.#onIdle = resolve;
      this.#advance();
    });
    this.#leases.close();
    // Extensions that are still being tried would keep the process alive.
    this.#leaving.abort();
    if (this.#refusal) throw this.#refusal;
  }

  /** Makes whichever calls are due. It runs again whenever a task ends. */
  #advance(): void {
    if (!this.#exchanging && this.#acks.length + this.#riders.length > 0) this.#spawn(this.#exchange());
    if (!this.#polling && this.#free > 0 && !this.#stopping.signal.aborted) this.#spawn(this.#poll());
    if (this.#tasks === 0) this.#onIdle?.();
  }

  #spawn(task: Promise<void>): void {
    const end = () => {
      this.#tasks--;
      this.#advance();
    };
    this.#tasks++;
    task.then(end, (error: unknown) => {
      this.#refusal ??= error as Error;
      this.#stopping.abort();
      end();
    });
  }

  /** Waits for messages to fill the free slots. */
  async #poll(): Promise<void> {
    const { signal } = this.#stopping;
    const slots = Math.min(this.#free, RECEIVE_MESSAGES);
    const [route, request] = [`${this.#route}/receive`, this.#request(slots)];
    this.#polling = true;
    this.#free -= slots;
    const body = encode({ ...request, wait: `${WAIT_MS}ms` });
    const received = await this.#persist<Received>("POST", route, { body, holdMs: WAIT_MS, signal }).catch(
      (error: unknown) => {
        if (!signal.aborted) throw error;
        // Leases may have been on their way. The same `request_id` finds them, so that they can be released.
        return this.#within<Received>(RECLAIM_TIMEOUT_MS, "receive", encode(request)).catch(() => undefined);
      },
    );
    this.#polling = false;
    await this.#fill(slots, received?.messages ?? []);
  }

  /** Settles leases, and asks to fill their slots in the same call. It never waits, so the next are not held up. */
  async #exchange(): Promise<void> {
    this.#exchanging = true;
    // Handlers that end together share one call.
    await nextTurn();
    const ack = this.#acks.splice(0);
    const riders = this.#riders.splice(0, fitting(this.#riders.map(({ steps }) => steps)));
    try {
      if (this.#stopping.signal.aborted) {
        for (const rider of riders) rider.resolve();
        if (ack.length > 0) await this.#settle("ack", ack);
        return;
      }
      const [slots, carried] = [ack.length + riders.length, riders.flatMap(({ steps }) => steps)];
      const call = { body: withSteps(encode({ ...this.#request(slots), ack }), carried) };
      const [route, isRefusal] = [`${this.#route}/receive`, riders.length > 0 ? mayBlameSteps : undefined];
      const { messages, acks, steps = [] } = await this.#persist<Received>("POST", route, call, isRefusal);
      for (const rider of riders) rider.resolve(steps.splice(0, rider.steps.length));
      this.#reportLost(acks);
      await this.#fill(slots, messages);
    } catch (error) {
      if (riders.length > 0 && mayBlameSteps(error)) {
        // A refusal explains only the first fault, so each lease goes again to get an answer of its own.
        for (const rider of riders) rider.resolve();
        this.#acks.unshift(...ack);
        return;
      }
      for (const rider of riders) rider.reject(error);
      if (isFinal(error) && !this.#leaving.signal.aborted) throw error;
      if (ack.length > 0) this.#onError(error);
    } finally {
      this.#exchanging = false;
    }
  }

  #request(slots: number): object {
    const maxKeys = Math.min(slots, RECEIVE_MESSAGES);
    const maxMessages = Math.min(maxKeys * this.#maxPerKey, RECEIVE_MESSAGES);
    // A broker from before batches refuses their fields.
    const batches = this.#maxPerKey > 1 ? { maxPerKey: this.#maxPerKey, maxKeys } : {};
    return { maxMessages, ...batches, consumer: this.#name, lease: this.#lease, requestId: randomUUID() };
  }

  async #fill(slots: number, deliveries: Delivery[]): Promise<void> {
    const leases = leasesIn(deliveries);
    this.#free += slots - leases.length;
    if (!this.#stopping.signal.aborted) {
      for (const lease of leases) this.#spawn(this.#handle(lease));
    } else if (leases.length > 0) {
      const receipts = leases.map((lease) => lease.receipt);
      await this.#settle("nack", receipts, { action: "release" });
    }
  }

  async #handle({ deliveries, receipt }: Lease): Promise<void> {
    const lost = new Loss();
    const effects = new Effects(deliveries.map(unwrap), lost, this.#drafter);
    const { messages, receipts } = effects;
    const letGo = this.#leases.hold(receipt, lost);
    const failure = await this.#attempt([...messages], lost);
    effects.close();
    letGo();
    if (!failure && effects.isEmpty) return void this.#acks.push(receipt);
    const blamed = failure && blame(failure.thrown, messages.length);
    const { halt, settled, hasSlot } = await this.#step(receipt, effects, blamed?.index ?? messages.length);
    const verdict = failure && verdictOn(blamed?.cause, failure.wasLost);
    if (halt?.isRefusal) await this.#fail(receipts.slice(settled, halt.index + 1), halt.error);
    else if (blamed && !halt) await this.#fail(receipts.slice(settled, blamed.index + 1), verdict);
    if (hasSlot) this.#free++;
    if (halt) this.#onError(halt.error, halt.isRefusal ? messages[halt.index] : undefined);
    if (blamed && !kindOf(verdict)) this.#onError(blamed.cause, messages[blamed.index]);
  }

  /** Nacks the last of `receipts`, and acks those before it. */
  async #fail(receipts: string[], verdict: unknown): Promise<void> {
    const handled = receipts.at(-2);
    // A nack is charged to the first message that is not acked, so it is only a release unless the ack is confirmed.
    const isFirst = !handled || (await this.#settle("ack", [handled]));
    await this.#settle("nack", receipts.slice(-1), toNack(isFirst ? verdict : new Release()));
  }

  /** Takes the steps of a lease's first `count` messages. */
  async #step(receipt: string, effects: Effects, count: number): Promise<Stepped> {
    // Steps may queue for longer than acks do. The handler has ended, so it is not told if the lease is lost.
    const letGo = this.#leases.hold(receipt, new Loss());
    try {
      if (effects.needsStream) this.#stream ??= (await this.#persist<Subscription>("GET", this.#route, {})).stream;
      const steps = effects.steps(count, (stream) => stream === this.#stream);
      // A receive fills the slot, so only steps that end their lease go with one.
      const results = count === effects.receipts.length && fitting([steps]) ? await this.#ride(steps) : undefined;
      const halt = results ? haltAmong(steps, results) : await takeAlone(steps, (body) => this.#sendSteps(body));
      const last = steps.findLast(({ index }) => index < (halt?.index ?? count));
      return { halt, settled: last ? last.index + 1 : 0, hasSlot: !results };
    } catch (error) {
      return { halt: { index: 0, error, isRefusal: false }, settled: 0, hasSlot: true };
    } finally {
      letGo();
    }
  }

  /** Sends steps with the next receive. Resolves to nothing if they must go alone after all. */
  #ride(steps: EncodedStep[]): Promise<StepResult[] | undefined> {
    return new Promise((resolve, reject) => {
      this.#riders.push({ steps, resolve, reject });
      this.#advance();
    });
  }

  async #sendSteps(body: string): Promise<StepResult[]> {
    const route = `${this.#route}/steps`;
    return (await this.#persist<{ results: StepResult[] }>("POST", route, { body }, mayBlameSteps)).results;
  }

  /** Resolves when the handler ends or is abandoned, to its failure if it has one. */
  #attempt(messages: StepBatch, lost: Loss): Promise<{ thrown: unknown; wasLost: boolean } | undefined> {
    return new Promise((resolve) => {
      const end = (failure?: { thrown: unknown }) => {
        clearTimeout(timer);
        leave();
        resolve(failure && { ...failure, wasLost: lost.isAborted });
      };
      const abandon = (thrown: Error) => {
        end({ thrown });
        lost.abort(thrown);
      };
      const limit = this.#timeout;
      const expire = () => abandon(timedOut(`the handler did not end within ${String(limit)}`));
      const timer = limit === undefined ? undefined : setTimeout(expire, timerMilliseconds(limit));
      const leave = this.#running.add(abandon);
      handle(this.#drafter, this.#subscription, messages, (given) => this.#caller.run(this.#handler, given)).then(
        () => end(),
        (thrown: unknown) => end({ thrown }),
      );
    });
  }

  /** A listener that fails must not take the consumer with it. */
  #onError(error: unknown, message?: Message): void {
    new Promise((resolve) => resolve(this.#listener(error, message))).catch((failure: unknown) => {
      console.error("keylane: onError failed:", failure, "\nIt was told of:", error);
    });
  }

  /** Resolves to whether every receipt was settled. */
  #settle(verb: "ack" | "nack", receipts: string[], options?: NackOptions): Promise<boolean> {
    const call = { body: encode({ receipts, ...options }) };
    return this.#persist<{ results: ReceiptResult[] }>("POST", `${this.#route}/${verb}`, call).then(
      ({ results }) => {
        this.#reportLost(results);
        return results.every(({ status }) => status === "ok");
      },
      (error: unknown) => {
        // Until every broker knows scopes, the key alone waits. A lease that ran out would cost an attempt.
        if (options?.scope && isFinal(error)) return this.#settle(verb, receipts, { ...options, scope: undefined });
        this.#onError(error);
        return false;
      },
    );
  }

  #reportLost(results: ReceiptResult[]): void {
    for (const { status } of results) if (status !== "ok") this.#onError(leaseLost("ran out before it was settled"));
  }

  /** A call that is of no use after `limitMs`. */
  async #within<T>(limitMs: number, verb: string, body: string): Promise<T> {
    const over = new AbortController();
    const abort = () => over.abort();
    const timer = setTimeout(abort, limitMs);
    this.#leaving.signal.addEventListener("abort", abort);
    try {
      const call = { body, hurryMs: this.#hurryMs, signal: over.signal };
      return await this.#transport.call<T>("POST", `${this.#route}/${verb}`, call);
    } finally {
      clearTimeout(timer);
      this.#leaving.signal.removeEventListener("abort", abort);
    }
  }

  /** Repeats a call past the client's `retryFor`, until it is refused for good or the consumer stops. */
  async #persist<T>(method: string, route: string, call: Call, isRefusal?: (error: unknown) => boolean): Promise<T> {
    const { signal = this.#leaving.signal } = call;
    for (;;) {
      try {
        return await this.#transport.call<T>(method, route, { ...call, hurryMs: this.#hurryMs, signal });
      } catch (error) {
        if (isFinal(error) || isRefusal?.(error) || this.#stopping.signal.aborted) throw error;
        this.#onError(error);
        const pauseMs = Math.max(jittered(OUTAGE_PAUSE_MS), (error as KeylaneError).retryAfterMs ?? 0);
        await sleep(pauseMs, undefined, { signal });
      }
    }
  }
}

/** Named as what `AbortSignal.timeout` aborts with. */
function timedOut(message: string): Error {
  return Object.assign(new Error(message), { name: "TimeoutError", stack: `TimeoutError: ${message}` });
}
