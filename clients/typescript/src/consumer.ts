// The consumer's loop. It has `concurrency` slots, and each is free, promised to a receive, or taken by a lease
// until that is settled. So no single message is leased that cannot start at once.
//
// A receive counts messages and not keys, so one that has room for a whole batch may bring more leases than it has
// slots. Those wait for a handler, and the slots are overdrawn until enough leases are settled.

import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";

import { milliseconds } from "./duration.js";
import { isFinal, type KeylaneError } from "./errors.js";
import { encode } from "./json.js";
import { leaseLost, Leases, REQUEST_RECEIPTS } from "./leases.js";
import { path } from "./paths.js";
import { type Call, jittered, type Transport } from "./transport.js";
import type { Delivery, Duration, NackOptions, ReceiptResult, Received, Subscription } from "./types.js";
import { blame, isVerdict, Release, toNack } from "./verdicts.js";

const MAX_CONCURRENCY = 1000;
const RECEIVE_MESSAGES = 100;
const WAIT_MS = 20_000;
const OUTAGE_PAUSE_MS = 1000;
/** How long a stop waits to learn what a receive that it cut off had leased. */
const RECLAIM_TIMEOUT_MS = 5000;

export interface Message<T = unknown> extends Delivery<T> {
  /** The publisher's W3C trace context. */
  readonly traceparent: string | undefined;
  /** Aborted if the lease is lost, or cannot be extended in time. Another consumer may then have the message. */
  readonly signal: AbortSignal;
}

/** Returning acks the message, and throwing nacks it. */
export type Handler<T = unknown> = (message: Message<T>) => unknown;

/** One or more consecutive messages of a key, in order. They share a lease, and so a `signal`. */
export type Batch<T = unknown> = [Message<T>, ...Message<T>[]];

/** Returning acks the whole batch. Throwing nacks its first message, or the one that a `FailedAt` names. */
export type BatchHandler<T = unknown> = (messages: Batch<T>) => unknown;

export interface ConsumeOptions {
  /** How many handlers run at once: 10 by default, and at most 1,000. */
  concurrency?: number;
  /** How long a lane stays closed if this process dies. By default, the subscription's `lease` at the start. */
  lease?: Duration;
  /** The name in traces and lists: the host's by default. */
  name?: string;
  /** Hears of handlers' errors, outages and lost leases. By default they go to `console.error`. */
  onError?: (error: unknown, message?: Message) => void;
}

export interface BatchOptions extends ConsumeOptions {
  /** The most messages in a batch, from 1 to 100. */
  maxPerKey: number;
}

export interface Stop {
  /** Takes no more messages, and resolves when the running handlers have ended and been settled. */
  (): Promise<void>;
  /** Resolves after a stop. Rejects if the broker refuses the consumer for good, as it does a revoked key. */
  readonly done: Promise<void>;
}

interface Lease {
  messages: Batch;
  /** The last receipt, which acks, extends or releases the whole lease. */
  receipt: string;
  signal: AbortSignal;
}

export class Consumer {
  readonly #transport: Transport;
  readonly #route: string;
  readonly #handler: BatchHandler;
  readonly #concurrency: number;
  readonly #maxPerKey: number;
  readonly #name: string;
  readonly #onError: NonNullable<ConsumeOptions["onError"]>;
  readonly #leases = new Leases();
  readonly #stopping = new AbortController();
  /** Sent with every call, so that extending in time depends on no two clocks agreeing. */
  #lease: Duration | undefined;
  #free: number;
  #waiting: Lease[] = [];
  #running = 0;
  #acks: string[] = [];
  #polling = false;
  #exchanging = false;
  #tasks = 0;
  #refusal: Error | undefined;
  #onIdle: (() => void) | undefined;

  constructor(transport: Transport, subscription: string, handler: BatchHandler, options: BatchOptions) {
    const { concurrency = 10, maxPerKey, lease, name = hostname() } = options;
    if (!Number.isInteger(concurrency) || concurrency < 1 || concurrency > MAX_CONCURRENCY) {
      throw new RangeError("concurrency must be a whole number from 1 to 1,000");
    }
    if (!Number.isInteger(maxPerKey) || maxPerKey < 1 || maxPerKey > RECEIVE_MESSAGES) {
      throw new RangeError("maxPerKey must be a whole number from 1 to 100");
    }
    this.#transport = transport;
    this.#route = path`subscriptions/${subscription}`;
    this.#handler = handler;
    this.#concurrency = concurrency;
    this.#maxPerKey = maxPerKey;
    this.#name = name;
    this.#onError = options.onError ?? ((error) => console.error(`keylane: consuming ${subscription}:`, error));
    this.#lease = lease;
    this.#free = concurrency;
  }

  stop(): void {
    this.#stopping.abort();
  }

  async run(): Promise<void> {
    const { signal } = this.#stopping;
    try {
      this.#lease ??= (await this.#persist<Subscription>("GET", this.#route, { signal })).lease;
    } catch (error) {
      if (signal.aborted) return;
      throw error;
    }
    const leaseMs = milliseconds(this.#lease);
    this.#leases.start(leaseMs, async (receipts) => {
      const call = { body: encode({ receipts, lease: this.#lease }), signal: AbortSignal.timeout(leaseMs) };
      return (await this.#transport.call<{ results: ReceiptResult[] }>("POST", `${this.#route}/extend`, call)).results;
    });
    // Not at once, because a handler may stop the consumer while it is being started.
    signal.addEventListener("abort", () => queueMicrotask(() => this.#advance()));
    await new Promise<void>((resolve) => {
      this.#onIdle = resolve;
      this.#advance();
    });
    this.#leases.close();
    if (this.#refusal) throw this.#refusal;
  }

  /** Makes whichever calls are due. It runs again whenever a task ends. */
  #advance(): void {
    this.#dispatch();
    if (!this.#exchanging && this.#acks.length > 0) this.#spawn(this.#exchange());
    if (!this.#polling && this.#free > 0 && !this.#stopping.signal.aborted) this.#spawn(this.#poll());
    if (this.#tasks === 0) this.#onIdle?.();
  }

  /** Gives waiting leases to idle handlers. Those that are lost, or that a stop overtakes, are released. */
  #dispatch(): void {
    const stopping = this.#stopping.signal.aborted;
    const unwanted: string[] = [];
    while (stopping || this.#running < this.#concurrency) {
      const lease = this.#waiting.shift();
      if (!lease) break;
      if (stopping || lease.signal.aborted) unwanted.push(lease.receipt);
      else this.#spawn(this.#handle(lease));
    }
    if (unwanted.length > 0) this.#spawn(this.#release(unwanted));
  }

  #spawn(task: Promise<void>): void {
    const end = () => {
      this.#tasks--;
      this.#advance();
    };
    this.#tasks++;
    task.then(end, (error: unknown) => {
      this.#refusal ??= error as Error;
      this.stop();
      end();
    });
  }

  /** Waits for messages to fill the free slots. */
  async #poll(): Promise<void> {
    const { signal } = this.#stopping;
    const slots = this.#promise(RECEIVE_MESSAGES);
    const [route, request] = [`${this.#route}/receive`, this.#request(slots)];
    this.#polling = true;
    const body = encode({ ...request, wait: `${WAIT_MS}ms` });
    const received = await this.#persist<Received>("POST", route, { body, holdMs: WAIT_MS, signal }).catch(
      (error: unknown) => {
        if (!signal.aborted) throw error;
        // Leases may have been on their way. The same `request_id` finds them, so that they can be released.
        const reclaim = { body: encode(request), signal: AbortSignal.timeout(RECLAIM_TIMEOUT_MS) };
        return this.#transport.call<Received>("POST", route, reclaim).catch(() => undefined);
      },
    );
    this.#polling = false;
    this.#fill(slots, received?.messages ?? []);
  }

  /** Acks, and asks to fill those slots in the same call. It never waits, so the next acks are not held up. */
  async #exchange(): Promise<void> {
    this.#exchanging = true;
    try {
      // Handlers that end together share one call.
      await nextTurn();
      const ack = this.#acks.splice(0, REQUEST_RECEIPTS);
      this.#free += ack.length;
      const slots = this.#promise(ack.length);
      if (slots === 0 || this.#stopping.signal.aborted) {
        await this.#settle("ack", ack);
        return;
      }
      const body = encode({ ...this.#request(slots), ack });
      const { messages, acks } = await this.#persist<Received>("POST", `${this.#route}/receive`, { body });
      this.#reportLost(acks);
      this.#fill(slots, messages);
    } catch (error) {
      if (isFinal(error)) throw error;
      this.#onError(error);
    } finally {
      this.#exchanging = false;
    }
  }

  /** Takes up to `most` of the free slots. */
  #promise(most: number): number {
    const slots = Math.max(0, Math.min(this.#free, most));
    this.#free -= slots;
    return slots;
  }

  #request(slots: number): object {
    // The fewest whole batches that fill every slot even if each key has just one message.
    const maxMessages = Math.min(Math.ceil(slots / this.#maxPerKey) * this.#maxPerKey, RECEIVE_MESSAGES);
    // A broker from before batches refuses the field.
    const maxPerKey = this.#maxPerKey > 1 ? this.#maxPerKey : undefined;
    return { maxMessages, maxPerKey, consumer: this.#name, lease: this.#lease, requestId: randomUUID() };
  }

  #fill(slots: number, deliveries: Delivery[]): void {
    this.#free += slots;
    let start = 0;
    for (const [index, { key, receipt }] of deliveries.entries()) {
      if (deliveries[index + 1]?.key === key) continue;
      const signal = this.#leases.hold(receipt);
      const messages = deliveries
        .slice(start, index + 1)
        .map((delivery) => Object.assign(delivery, { traceparent: delivery.headers.traceparent, signal }));
      this.#waiting.push({ messages: messages as Batch, receipt, signal });
      this.#free--;
      start = index + 1;
    }
  }

  async #handle(lease: Lease): Promise<void> {
    this.#running++;
    try {
      // A copy, which the handler may take apart.
      await this.#handler([...lease.messages]);
      this.#acks.push(lease.receipt);
    } catch (thrown) {
      this.#spawn(this.#fail(lease, thrown));
    } finally {
      this.#leases.drop(lease.receipt);
      this.#running--;
    }
  }

  async #fail({ messages, receipt, signal }: Lease, thrown: unknown): Promise<void> {
    const { index, cause } = blame(thrown, messages.length);
    const [handled, failed] = [messages[index - 1], messages[index]];
    // A handler that was told to stop has not failed because of its message.
    const verdict = signal.aborted && !isVerdict(cause) ? new Release() : cause;
    // A nack is charged to the first message that is not acked, so it is only a release unless the ack is confirmed.
    const isFirst = !handled || (await this.#settle("ack", [handled.receipt]));
    await this.#settle("nack", [failed?.receipt ?? receipt], toNack(isFirst ? verdict : new Release()));
    this.#free++;
    if (!isVerdict(verdict)) this.#onError(cause, failed);
  }

  async #release(receipts: string[]): Promise<void> {
    for (const receipt of receipts) this.#leases.drop(receipt);
    await this.#settle("nack", receipts, { action: "release" });
    this.#free += receipts.length;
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
        this.#onError(error);
        return false;
      },
    );
  }

  #reportLost(results: ReceiptResult[]): void {
    for (const { status } of results) if (status !== "ok") this.#onError(leaseLost("ran out before it was settled"));
  }

  /** Repeats a call past the client's `retryFor`, until it is refused for good or the consumer stops. */
  async #persist<T>(method: string, route: string, call: Call): Promise<T> {
    for (;;) {
      try {
        return await this.#transport.call<T>(method, route, call);
      } catch (error) {
        if (isFinal(error) || this.#stopping.signal.aborted) throw error;
        this.#onError(error);
        const pauseMs = Math.max(jittered(OUTAGE_PAUSE_MS), (error as KeylaneError).retryAfterMs ?? 0);
        await sleep(pauseMs, undefined, { signal: call.signal });
      }
    }
  }
}
