// Keeps a consumer's leases alive, and tells a handler when its lease is lost.

import { KeylaneError } from "./errors.js";
import type { ReceiptResult } from "./types.js";

/** Leases are extended at every beat, and one that goes this many beats unconfirmed is taken for lost. */
const BEATS_PER_LEASE = 3;
/** The most receipts in one call. */
export const REQUEST_RECEIPTS = 1000;

type Extend = (receipts: string[]) => Promise<ReceiptResult[]>;

export class Leases {
  readonly #held = new Map<string, { lost: AbortController; confirmedAtBeat: number }>();
  #timer: NodeJS.Timeout | undefined;
  #beat = 0;

  start(leaseMs: number, extend: Extend): void {
    this.#timer = setInterval(() => this.#onBeat(extend), leaseMs / BEATS_PER_LEASE);
  }

  /** The signal is aborted if the lease is lost. */
  hold(receipt: string): AbortSignal {
    const lost = new AbortController();
    this.#held.set(receipt, { lost, confirmedAtBeat: this.#beat });
    return lost.signal;
  }

  drop(receipt: string): void {
    this.#held.delete(receipt);
  }

  close(): void {
    clearInterval(this.#timer);
  }

  #onBeat(extend: Extend): void {
    const beat = ++this.#beat;
    for (const { lost, confirmedAtBeat } of this.#held.values()) {
      if (beat - confirmedAtBeat >= BEATS_PER_LEASE) lost.abort(leaseLost("could not be extended in time"));
    }
    const receipts = [...this.#held.keys()];
    while (receipts.length > 0) void this.#confirm(extend(receipts.splice(0, REQUEST_RECEIPTS)), beat);
  }

  async #confirm(extension: Promise<ReceiptResult[]>, beat: number): Promise<void> {
    // A failure shows as beats that go unconfirmed.
    for (const { receipt, status } of await extension.catch(() => [])) {
      const lease = this.#held.get(receipt);
      if (lease && status === "ok") lease.confirmedAtBeat = Math.max(lease.confirmedAtBeat, beat);
      else lease?.lost.abort(leaseLost("was lost"));
    }
  }
}

export function leaseLost(how: string): KeylaneError {
  return new KeylaneError("lease_lost", `the lease ${how}, so another consumer may have the message`);
}
