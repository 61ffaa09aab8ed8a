// The consumer's loop. It has `concurrency` slots, and each is free, promised to a receive, or taken by a lease
// until that is settled. So nothing is leased that cannot start at once.

import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { setImmediate as nextTurn, setTimeout as sleep } from "node:timers/promises";

import { milliseconds } from "./duration.js";
import { isFinal, type KeylaneError } from "./errors.js";
import { encode } from "./json.js";
import { leaseLost, Leases } from "./leases.js";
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
  deliveries: Delivery[];
  /** The last receipt, which acks, extends or releases the whole lease. */
  receipt: string;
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
  readonly #handler: BatchHandler;
  readonly #maxPerKey: number;
  readonly #name: string;
  readonly #onError: NonNullable<ConsumeOptions["onError"]>;
  readonly #leases = new Leases();
  readonly #stopping = new AbortController();
  /** Sent with every call, so that extending in time depends on no two clocks agreeing. */
  #lease: Duration | undefined;
  #free: number;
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
    await new Promise<void>((resolve) => {
      this.#onIdle = resolve;
      this.#advance();
    });
    this.#leases.close();
    if (this.#refusal) throw this.#refusal;
  }

  /** Makes whichever calls are due. It runs again whenever a task ends. */
  #advance(): void {
    if (!this.#exchanging && this.#acks.length > 0) this.#spawn(this.#exchange());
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
      this.stop();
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
        const reclaim = { body: encode(request), signal: AbortSignal.timeout(RECLAIM_TIMEOUT_MS) };
        return this.#transport.call<Received>("POST", route, reclaim).catch(() => undefined);
      },
    );
    this.#polling = false;
    await this.#fill(slots, received?.messages ?? []);
  }

  /** Acks, and asks to fill those slots in the same call. It never waits, so the next acks are not held up. */
  async #exchange(): Promise<void> {
    this.#exchanging = true;
    try {
      // Handlers that end together share one call.
      await nextTurn();
      const ack = this.#acks.splice(0);
      if (this.#stopping.signal.aborted) {
        await this.#settle("ack", ack);
        return;
      }
      const body = encode({ ...this.#request(ack.length), ack });
      const { messages, acks } = await this.#persist<Received>("POST", `${this.#route}/receive`, { body });
      this.#reportLost(acks);
      await this.#fill(ack.length, messages);
    } catch (error) {
      if (isFinal(error)) throw error;
      this.#onError(error);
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
    const signal = this.#leases.hold(receipt);
    const messages = deliveries.map((delivery) =>
      Object.assign(delivery, { traceparent: delivery.headers.traceparent, signal }),
    ) as Batch;
    try {
      // A copy, which the handler may take apart.
      await this.#handler([...messages]);
      this.#leases.drop(receipt);
      this.#acks.push(receipt);
    } catch (thrown) {
      this.#leases.drop(receipt);
      await this.#fail(messages, thrown);
    }
  }

  async #fail(messages: Batch, thrown: unknown): Promise<void> {
    const { index, cause } = blame(thrown, messages.length);
    const [handled, failed = messages[0]] = [messages[index - 1], messages[index]];
    // A handler that was told to stop has not failed because of its message.
    const verdict = failed.signal.aborted && !isVerdict(cause) ? new Release() : cause;
    // A nack is charged to the first message that is not acked, so it is only a release unless the ack is confirmed.
    const isFirst = !handled || (await this.#settle("ack", [handled.receipt]));
    await this.#settle("nack", [failed.receipt], toNack(isFirst ? verdict : new Release()));
    this.#free++;
    if (!isVerdict(verdict)) this.#onError(cause, failed);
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
