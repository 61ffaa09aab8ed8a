// Keeps the leases of running handlers alive, and tells a handler when its lease is lost.

import { KeylaneError } from "./errors.js";
import { Roster } from "./roster.js";
import type { ReceiptResult } from "./types.js";

/** Leases are extended at every beat, and one that goes this many beats unconfirmed is taken for lost. */
const BEATS_PER_LEASE = 3;

type Extend = (receipts: string[]) => Promise<ReceiptResult[]>;

/** An `AbortController` that is made only when its signal is asked for, which costs more than receiving a message. */
export class Loss {
  #controller: AbortController | undefined;

  get signal(): AbortSignal {
    return (this.#controller ??= new AbortController()).signal;
  }

  get isAborted(): boolean {
    return this.#controller?.signal.aborted ?? false;
  }

  abort(reason: Error): void {
    (this.#controller ??= new AbortController()).abort(reason);
  }
}

export class Leases {
  readonly #held = new Roster<{ receipt: string; lost: Loss; confirmedAtBeat: number }>();
  #timer: NodeJS.Timeout | undefined;
  #beat = 0;

  start(leaseMs: number, extend: Extend): void {
    this.#timer = setInterval(() => void this.#extendAll(extend), leaseMs / BEATS_PER_LEASE);
  }

  /** `lost` is aborted if the lease is. Returns a function that lets go of it. */
  hold(receipt: string, lost: Loss): () => void {
    return this.#held.add({ receipt, lost, confirmedAtBeat: this.#beat });
  }

  close(): void {
    clearInterval(this.#timer);
  }

  async #extendAll(extend: Extend): Promise<void> {
    const [beat, held] = [++this.#beat, this.#held.list()];
    if (held.length === 0) return;
    for (const { lost, confirmedAtBeat } of held) {
      if (beat - confirmedAtBeat >= BEATS_PER_LEASE) lost.abort(leaseLost("could not be extended in time"));
    }
    // A failure shows as beats that go unconfirmed.
    const results = await extend(held.map(({ receipt }) => receipt)).catch(() => []);
    const stillHeld = new Map(this.#held.list().map((lease) => [lease.receipt, lease]));
    for (const { receipt, status } of results) {
      const lease = stillHeld.get(receipt);
      if (lease && status === "ok") lease.confirmedAtBeat = Math.max(lease.confirmedAtBeat, beat);
      else lease?.lost.abort(leaseLost("was lost"));
    }
  }
}

export function leaseLost(how: string): KeylaneError {
  return new KeylaneError("lease_lost", `the lease ${how}, so another consumer may have the message`);
}
