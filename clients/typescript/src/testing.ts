// Runs a handler on made-up messages, with no broker, and tells what it would have done.

import { randomUUID } from "node:crypto";

import { Drafter } from "./drafts.js";
import { Effects } from "./effects.js";
import type { StepBatchHandler, StepHandler } from "./handlers.js";
import { decode, encode } from "./json.js";
import { blame, finish, toNack, verdictOn } from "./outcomes.js";
import { type Codec, decodePayload, type Encoded, unwrap, write } from "./payloads.js";
import { Streams } from "./streams.js";
import type { Delivery, Duration, FollowUp, NackScope, Step } from "./types.js";

/** What is left out is made up. */
export type TestMessage<T = unknown> = Partial<Omit<Delivery<T>, "key" | "state" | "decodeError">> & { payload: T };

/** What the messages of a batch have in common. */
export interface TestLane<S = unknown> {
  /** `"key"` by default. */
  key?: string;
  state?: S | null;
  /** The stream that the subscription reads. Without it, `cancelTimer` takes any stream to be that one. */
  stream?: string;
  /** Abort it to tell the handler that its lease is lost. */
  signal?: AbortSignal;
  /** The client's. Payloads pass through it both ways, and so do follow-ups. */
  codec?: Codec;
}

/** Only the effects of messages that are acked count, as with a broker. */
export interface TestResult<S = unknown> {
  /** How the first message that is not acked is settled, or `"ack"` if there is none. */
  outcome: "ack" | "retry" | "release" | "dead_letter";
  /** What the handler threw for that message. */
  error: unknown;
  /** Only after a release that holds back more than its key: what would wait, and for how long. */
  scope?: NackScope;
  retryAfter?: Duration;
  /** How many messages are acked. */
  acked: number;
  /** The key's state afterwards. */
  state: S | null;
  published: FollowUp[];
  /** The names given to `cancelTimer`. */
  cancelledTimers: string[];
}

/** Payloads and state are encoded and decoded. Limits and scopes are the broker's, and are not checked. */
export function runHandler<T = unknown, S = unknown>(
  handler: StepHandler<T, S>,
  { key, state, stream, signal, codec, ...message }: NoInfer<TestMessage<T> & TestLane<S>>,
): Promise<TestResult<S>> {
  return runBatchHandler<T, S>(([only]) => handler(only), [message], { key, state, stream, signal, codec });
}

export async function runBatchHandler<T = unknown, S = unknown>(
  handler: StepBatchHandler<T, S>,
  messages: NoInfer<TestMessage<T>>[],
  lane: NoInfer<TestLane<S>> = {},
): Promise<TestResult<S>> {
  if (messages.length === 0) throw new RangeError("a batch needs at least one message");
  const deliveries = messages.map((message, offset) => deliver(message, offset, lane));
  const { state } = throughJson({ state: lane.state ?? null });
  const effects = new Effects(deliveries, { signal: lane.signal ?? new AbortController().signal }, new Drafter(lane.codec));
  const result: TestResult<S> = {
    outcome: "ack",
    error: undefined,
    acked: messages.length,
    state,
    published: [],
    cancelledTimers: [],
  };
  try {
    await finish(await (handler as StepBatchHandler)([...effects.messages]), new Streams());
  } catch (thrown) {
    const { index, cause } = blame(thrown, messages.length);
    const { action = "retry", scope, retryAfter } = toNack(verdictOn(cause, lane.signal?.aborted ?? false));
    Object.assign(result, { outcome: action, error: cause, acked: index }, scope && { scope, retryAfter });
  }
  effects.close();
  for (const { json } of effects.steps(result.acked, (stream) => stream === (lane.stream ?? stream))) {
    const step = decode(json) as Step<S>;
    result.state = step.clearState ? null : (step.state ?? result.state);
    result.published.push(...(step.publish ?? []).map((followUp) => shown(followUp, lane.codec)));
    result.cancelledTimers.push(...(step.cancelTimers ?? []));
  }
  return result;
}

function deliver(message: TestMessage, offset: number, { key = "key", state, codec }: TestLane): Delivery {
  const [publishedAt, leaseExpiresAt] = [new Date().toISOString(), new Date(Date.now() + 30_000).toISOString()];
  const madeUp = { id: randomUUID(), receipt: randomUUID(), headers: {}, offset, attempt: 1, fence: 1 };
  return shown(throughJson(write({ ...madeUp, publishedAt, leaseExpiresAt, ...message, key, state }, codec)), codec);
}

function shown<H extends Encoded>(holder: H, codec: Codec | undefined): H {
  unwrap(holder);
  const error = codec && decodePayload(holder, codec);
  if (error) throw error;
  return holder;
}

function throughJson<T>(value: T): T {
  return decode(encode(value)) as T;
}
