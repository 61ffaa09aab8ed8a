// The messages that a handler is given, and what it records on them until it ends.

import type { Drafter } from "./drafts.js";
import type { FollowUpOptions, StepBatch } from "./handlers.js";
import { decode, encode } from "./json.js";
import { fields, type Method, withoutSurplus } from "./options.js";
import { checkName } from "./paths.js";
import type { Delivery, NewMessage } from "./types.js";

/** One message's step as JSON text, with that message's place in its lease. */
export interface EncodedStep {
  index: number;
  json: string;
  bytes: number;
}

interface Publish {
  /** Written at the call, so that later changes to the payload do not count. */
  json: string;
  stream: string;
  /** Only if it is on the key of the message that is being handled. */
  timer: string | undefined;
}

interface Recorded {
  /** Publishes, and the names of timers to cancel, in the order of the calls. */
  calls: (Publish | string)[];
  /** The step's field that sets or clears the state, as JSON text. */
  state?: string;
}

type HasSignal = Pick<AbortController, "signal">;

const LEASE = Symbol("lease");

/** One for all messages, since an object with a getter of its own is slow. It can be copied and set as a field can. */
const SIGNAL: PropertyDescriptor & ThisType<{ [LEASE]: HasSignal }> = {
  get() {
    return this[LEASE].signal;
  },
  set(value: unknown) {
    Object.defineProperty(this, "signal", { value, writable: true, enumerable: true, configurable: true });
  },
  enumerable: true,
  configurable: true,
};

/** The effects on the messages of one lease. */
export class Effects {
  readonly messages: StepBatch;
  /** Kept apart, since the handler may take its messages apart. */
  readonly receipts: string[];
  readonly #drafter: Drafter;
  readonly #recorded = new Map<number, Recorded>();
  #isClosed = false;
  #needsStream = false;

  constructor(deliveries: Delivery[], lease: HasSignal, drafter: Drafter) {
    this.#drafter = drafter;
    this.receipts = deliveries.map(({ receipt }) => receipt);
    this.messages = deliveries.map((delivery, index) => {
      const { key, headers, state = null } = delivery;
      const publish = (to: string, message: FollowUpOptions) => this.#publish(index, { key, headers }, to, message);
      Object.assign(delivery, { state, traceparent: headers.traceparent });
      Object.defineProperty(delivery, LEASE, { value: lease });
      Object.defineProperty(delivery, "signal", SIGNAL);
      // Bound, so that a handler can destructure them.
      addMethod(delivery, "publish", publish);
      addMethod(delivery, "setState", (value: unknown) => this.#setState(index, value));
      addMethod(delivery, "clearState", () => this.#setState(index, null));
      addMethod(delivery, "cancelTimer", (name: string) => this.#cancelTimer(index, name));
      return delivery;
    }) as StepBatch;
  }

  get isEmpty(): boolean {
    return this.#recorded.size === 0;
  }

  /** Whether `steps` depends on which stream the subscription reads. */
  get needsStream(): boolean {
    return this.#needsStream;
  }

  close(): void {
    this.#isClosed = true;
  }

  /** The steps that settle the first `count` messages, or none if those have no effects. */
  steps(count: number, isOwnStream: (stream: string) => boolean): EncodedStep[] {
    const steps = this.receipts.slice(0, count).flatMap((receipt, index) => {
      const recorded = this.#recorded.get(index);
      return recorded ? [encodeStep(index, receipt, recorded, isOwnStream)] : [];
    });
    const [last, receipt] = [steps.at(-1), this.receipts[count - 1]];
    // An empty step acks the rest, and shares the fate of the steps before it.
    if (last && receipt && last.index < count - 1) {
      steps.push(encodeStep(count - 1, receipt, { calls: [] }, isOwnStream));
    }
    return steps;
  }

  #publish(index: number, cause: Pick<Delivery, "key" | "headers">, stream: string, options: FollowUpOptions): void {
    checkName(stream);
    const message = fields(options, "the message");
    if (message.payload === undefined) throw new TypeError("the message needs a payload: publish(stream, { payload })");
    const key = message.key ?? cause.key;
    const json = encode(this.#drafter.followUp({ ...message, key, stream }, cause.headers));
    this.#open(index).calls.push({ json, stream, timer: String(key) === cause.key ? message.timer : undefined });
  }

  #setState(index: number, value: unknown): void {
    const json = encode({ state: value });
    // What the next delivery will have, and not the object that the handler may go on changing.
    const { state } = decode(json) as { state?: unknown };
    if (state === undefined) throw new TypeError("the state is undefined; give a JSON value, or call clearState()");
    this.#open(index).state = state === null ? '"clear_state":true' : json.slice(1, -1);
    for (const [offset, message] of this.messages.slice(index).entries()) {
      if (offset > 0 && this.#recorded.get(index + offset)?.state) break;
      Object.assign(message, { state });
    }
  }

  #cancelTimer(index: number, name: string): void {
    if (typeof name !== "string") throw new TypeError("a timer's name must be a string");
    checkName(name);
    const { calls } = this.#open(index);
    this.#needsStream ||= calls.some((call) => typeof call !== "string" && call.timer === name);
    calls.push(name);
  }

  #open(index: number): Recorded {
    if (this.#isClosed) {
      throw new Error("the handler has ended, so this effect would be lost; await the work that records it");
    }
    const recorded = this.#recorded.get(index) ?? { calls: [] };
    this.#recorded.set(index, recorded);
    return recorded;
  }
}

/** Not enumerable, so that a copy of a message is data alone. A program may have a use of its own for the name. */
function addMethod(message: Delivery, name: string, body: Method): void {
  Object.defineProperty(message, name, { value: withoutSurplus(name, body), writable: true, configurable: true });
}

/** The broker cancels before it publishes, so a timer that the handler set and then cancelled is left out. */
function encodeStep(
  index: number,
  receipt: string,
  { calls, state }: Recorded,
  isOwnStream: (stream: string) => boolean,
): EncodedStep {
  const cancelled = new Set<string>();
  const publish: string[] = [];
  for (const call of calls.toReversed()) {
    if (typeof call === "string") {
      cancelled.add(call);
    } else if (call.timer !== undefined && cancelled.has(call.timer) && isOwnStream(call.stream)) {
      // What it would have cancelled is cancelled all the same.
      for (const name of [(decode(call.json) as NewMessage).cancelTimers ?? []].flat()) cancelled.add(name);
    } else {
      publish.push(call.json);
    }
  }
  const parts = [`"receipt":${JSON.stringify(receipt)}`];
  if (publish.length > 0) parts.push(`"publish":[${publish.reverse().join()}]`);
  if (cancelled.size > 0) parts.push(`"cancel_timers":${JSON.stringify([...cancelled].reverse())}`);
  if (state) parts.push(state);
  const json = `{${parts.join()}}`;
  return { index, json, bytes: Buffer.byteLength(json) };
}
