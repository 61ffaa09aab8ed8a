// What a handler throws to ask for something other than the usual retry.

import { format } from "node:util";

import { milliseconds } from "./duration.js";
import type { Duration, NackOptions } from "./types.js";

/** The broker keeps no more of an error's text. */
const ERROR_CHARS = 4096;

/** Spends an attempt, as any error does, but the lane waits `after` in place of the backoff. */
export class Retry extends Error {
  override readonly name = "Retry";
  readonly after: Duration;

  constructor(reason: string, options: { after: Duration } & ErrorOptions) {
    super(reason, options);
    this.after = checked(options.after);
  }
}

/** Gives the message back without spending an attempt. The lane waits `after`, if that is given. */
export class Release extends Error {
  override readonly name = "Release";
  readonly after: Duration;

  constructor({ after = "0s" }: { after?: Duration } = {}) {
    super("released");
    this.after = checked(after);
  }
}

/** Sends the message to the DLQ now. */
export class DeadLetter extends Error {
  override readonly name = "DeadLetter";
}

/**
 * Says which message of a batch failed, counted from 0. Those before it are acked, and those after it are delivered
 * again at no cost in attempts. `cause` is what a handler of that message alone would throw.
 */
export class FailedAt extends Error {
  override readonly name = "FailedAt";
  readonly index: number;

  constructor(index: number, cause: unknown) {
    super(`failed at index ${index}`, { cause: cause instanceof FailedAt ? cause.cause : cause });
    this.index = index;
  }
}

/** Which of `count` messages failed, and why. */
export function blame(thrown: unknown, count: number): { index: number; cause: unknown } {
  if (!(thrown instanceof FailedAt)) return { index: 0, cause: thrown };
  const { index, cause } = thrown;
  if (Number.isInteger(index) && index >= 0 && index < count) return { index, cause };
  return { index: 0, cause: new RangeError(`the handler failed at index ${index} of a batch of ${count}`, { cause }) };
}

export function isVerdict(thrown: unknown): boolean {
  return thrown instanceof Retry || thrown instanceof Release || thrown instanceof DeadLetter;
}

export function toNack(thrown: unknown): NackOptions {
  if (thrown instanceof Release) return { action: "release", retryAfter: thrown.after };
  const text = isVerdict(thrown) ? (thrown as Error).message : describe(thrown);
  const error = text.slice(0, ERROR_CHARS).toWellFormed();
  if (thrown instanceof DeadLetter) return { action: "dead_letter", error };
  return { error, retryAfter: thrown instanceof Retry ? thrown.after : undefined };
}

/** Dead letters are grouped by the first line, and the stack is there for whoever reads one. */
function describe(thrown: unknown): string {
  return thrown instanceof Error ? (thrown.stack ?? String(thrown)) : format("%s", thrown);
}

/** A misspelling fails in the handler, where it is reported, and not in a nack that leaves the lease to run out. */
function checked(duration: Duration): Duration {
  milliseconds(duration);
  return duration;
}
