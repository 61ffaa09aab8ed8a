// The routes of the API, a method each.

import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

import { configure, type KeylaneOptions } from "./config.js";
import { Consumer } from "./consumer.js";
import type { Drafter } from "./drafts.js";
import { milliseconds } from "./duration.js";
import { KeylaneError } from "./errors.js";
import type { BatchOptions, ConsumeOptions, StepBatchHandler, StepHandler, Stop } from "./handlers.js";
import { encode } from "./json.js";
import { checkOptions, checkSurplus, fields, type Method, warn, withoutSurplus } from "./options.js";
import { path, query } from "./paths.js";
import { type Encoded, read, write } from "./payloads.js";
import { Publisher, sendBatch } from "./publisher.js";
import { discreet } from "./secrets.js";
import { Transport } from "./transport.js";
import type * as api from "./types.js";
import { checkIdentifier } from "./values.js";

/** How long the broker holds an operation's call before it answers that the operation goes on. */
const OPERATION_WAIT_MS = 20_000;
/** The same for an erasure, whose count is then still to come. */
const ERASE_WAIT_MS = 10_000;
const BETWEEN_POLLS_MS = 500;
const CONSUME_OPTIONS = ["concurrency", "lease", "timeout", "name", "onError"] as const;

interface Page<T> {
  items: T[];
  next: string | null;
  unreadable?: string[];
  unsearched?: string[];
}

/**
 * A handle on a broker. Make one and share it; it keeps the process alive only while it has work.
 *
 * Calls are retried on connection errors, 429 and 503, in ways that never do the work twice. Lists fetch their pages
 * as they are iterated.
 */
export class Keylane {
  readonly #transport: Transport;
  readonly #drafter: Drafter;
  readonly #maxQueuedBytes: number;
  readonly #publishers = new Map<string, Publisher>();

  static {
    const methods = this.prototype as unknown as Record<string, Method>;
    for (const name of Object.getOwnPropertyNames(methods)) {
      if (name !== "constructor") methods[name] = withoutSurplus(name, methods[name] as Method);
    }
  }

  constructor(options: KeylaneOptions = {}, ...surplus: never[]) {
    checkSurplus("Keylane", [options, ...surplus], 1);
    const config = configure(options);
    this.#transport = new Transport(config);
    this.#maxQueuedBytes = config.maxQueuedBytes;
    this.#drafter = config.drafter;
  }

  /** Concurrent calls share a request, and messages of one key are stored in the order of the calls. */
  async publish(stream: string, message: api.NewMessage): Promise<api.Published> {
    const publisher = this.#publishers.get(stream) ?? new Publisher(this.#transport, stream, this.#maxQueuedBytes);
    this.#publishers.set(stream, publisher);
    const drafter = this.#drafter;
    return drafter.tracer.send(stream, undefined, (context) => publisher.publish(drafter.draft(message, context)));
  }

  /** Resolves once the stream's queue is under `maxQueuedBytes`. Await it before a `publish` that is not awaited. */
  async ready(stream: string): Promise<void> {
    await this.#publishers.get(stream)?.unsent.ready();
  }

  /** Resolves once every `publish` made so far has its answer. Await it before `process.exit`. */
  async flush(): Promise<void> {
    await Promise.all([...this.#publishers.values()].map(({ unsent }) => unsent.flush()));
  }

  /**
   * Stores all of the messages, in this order, or none. It does not queue behind calls of `publish`.
   *
   * With a `checkpoint` there may be no messages, and it fails with `conflict` unless that is at `after`.
   */
  async publishBatch(
    stream: string,
    messages: api.NewMessage[],
    options?: api.PublishBatchOptions,
  ): Promise<api.Published[]> {
    // Unlike `map`, this visits the holes of a sparse array.
    const gap = messages.findIndex((message: unknown) => message == null);
    if (gap >= 0) throw new TypeError(`the batch has no message at index ${gap}`);
    return this.#drafter.tracer.send(stream, messages.length, (context) => {
      const encoded = messages.map((message) => encode(this.#drafter.draft(message, context)));
      return sendBatch(this.#transport, stream, encoded, { checkpoint: checkpointIn(options) });
    });
  }

  /** Its `value` is null if there is none. */
  async checkpoint<V = unknown>(stream: string, name: string): Promise<api.Checkpoint<V>> {
    return this.#transport.call("GET", path`streams/${stream}/checkpoints/${name}`);
  }

  checkpoints<V = unknown>(stream: string): AsyncGenerator<api.Checkpoint<V>> {
    return this.#list(path`streams/${stream}/checkpoints`);
  }

  /** Succeeds even if there is none. */
  async deleteCheckpoint(stream: string, name: string): Promise<void> {
    await this.#delete(path`streams/${stream}/checkpoints/${name}`);
  }

  /** Runs `handler` on each message, through any outage, until the function that it returns is called. */
  consume<T = unknown, S = unknown>(subscription: string, handler: StepHandler<T, S>, options?: ConsumeOptions): Stop {
    const terms = checkOptions("consume", options ?? {}, CONSUME_OPTIONS);
    checkHandler(handler);
    const single: StepBatchHandler = ([message]) => (handler as StepHandler)(message);
    return new Consumer(this.#transport, this.#drafter, subscription, single, { ...terms, maxPerKey: 1 }).start();
  }

  /** Like `consume`, but `handler` gets up to `maxPerKey` consecutive messages of one key, in order. */
  consumeBatches<T = unknown, S = unknown>(
    subscription: string,
    handler: StepBatchHandler<T, S>,
    options: BatchOptions,
  ): Stop {
    const terms = checkOptions("consumeBatches", options, [...CONSUME_OPTIONS, "maxPerKey"]);
    checkHandler(handler);
    return new Consumer(this.#transport, this.#drafter, subscription, handler as StepBatchHandler, terms).start();
  }

  /** Leases messages for the caller to extend and settle. `consume` does all of that. */
  async receive<T = unknown>(subscription: string, options?: api.ReceiveOptions): Promise<api.Received<T>> {
    const request = fields(options);
    request.steps &&= this.#draftSteps(request.steps);
    const call = { body: withRequestId(request), holdMs: milliseconds(options?.wait ?? "0s") };
    const route = path`subscriptions/${subscription}/receive`;
    const received = await this.#transport.call<api.Received<T>>("POST", route, call);
    return { ...received, messages: received.messages.map((message) => read(message, this.#drafter.codec)) };
  }

  ack(subscription: string, receipts: string[]): Promise<api.ReceiptResult[]> {
    return this.#onReceipts(path`subscriptions/${subscription}/ack`, receipts);
  }

  /** Acks each message with its effects, all or none. Give a batch's steps in order. */
  async steps(subscription: string, steps: api.Step[]): Promise<api.StepResult[]> {
    const [route, body] = [path`subscriptions/${subscription}/steps`, encode({ steps: this.#draftSteps(steps) })];
    const call = { body, whileRemembered: true };
    return (await this.#transport.call<{ results: api.StepResult[] }>("POST", route, call)).results;
  }

  nack(subscription: string, receipts: string[], options?: api.NackOptions): Promise<api.ReceiptResult[]> {
    return this.#onReceipts(path`subscriptions/${subscription}/nack`, receipts, options);
  }

  extend(subscription: string, receipts: string[], options?: { lease?: api.Duration }): Promise<api.ReceiptResult[]> {
    return this.#onReceipts(path`subscriptions/${subscription}/extend`, receipts, options);
  }

  /** Reads the log in offset order. */
  browse<T = unknown>(stream: string, options?: api.BrowseOptions): AsyncGenerator<api.StoredMessage<T>> {
    return this.#listMessages(path`streams/${stream}/messages`, options);
  }

  /** The messages that wait for their time, soonest first. */
  scheduled<T = unknown>(stream: string, keys?: api.KeySelector): AsyncGenerator<api.ScheduledMessage<T>> {
    return this.#listMessages(path`streams/${stream}/scheduled`, keys);
  }

  cancelScheduled(stream: string, messageId: string): Promise<void> {
    return this.#delete(path`streams/${stream}/scheduled/${messageId}`);
  }

  /** Succeeds even if no such timer is pending. */
  async cancelTimer(stream: string, name: string, lane: { key: api.NewMessage["key"] }): Promise<void> {
    await this.#transport.call("DELETE", `${path`streams/${stream}/timers/${name}`}?${query(fields(lane))}`);
  }

  /** Fails with `not_found` if the key has no state. */
  async state<S = unknown>(subscription: string, lane: { key: api.NewMessage["key"] }): Promise<api.KeyState<S>> {
    return this.#transport.call("GET", `${path`subscriptions/${subscription}/state`}?${query(fields(lane))}`);
  }

  /** The follow-ups that are not in their streams yet, by stream. */
  forwarding(subscription: string): AsyncGenerator<api.Forwarding> {
    return this.#list(path`subscriptions/${subscription}/forwarding`);
  }

  /** Drops the follow-ups that wait for one stream. */
  discardForwarding(subscription: string, target: { stream: string }): Promise<api.Counted> {
    return this.#operate(path`subscriptions/${subscription}/forwarding/discard`, target);
  }

  /** What happened to a message in each subscription. */
  trace<T = unknown>(messageId: string): Promise<api.Trace<T>> {
    return this.#transport.call<api.Trace<T>>("GET", path`messages/${messageId}`).then((trace) => {
      for (const { replacement } of trace.deliveries) if (replacement) read(replacement, this.#drafter.codec);
      return read(trace, this.#drafter.codec);
    });
  }

  /** The messages whose id, key or indexed header is exactly `text`, newest first. */
  async *search(text: string, options?: { stream?: string }): AsyncGenerator<api.Found> {
    checkIdentifier("the text", text);
    yield* this.#list<api.Found>("search", { ...fields(options), q: text });
  }

  /**
   * Removes all that the stream has stored for some keys. Nothing shows it once this resolves.
   *
   * Its bytes are gone when the operation is `done`, which this does not wait for.
   */
  async erase(stream: string, options: api.EraseOptions): Promise<api.Erased> {
    const call = { body: withRequestId(options), holdMs: ERASE_WAIT_MS, whileRemembered: true };
    return this.#transport.call("POST", path`streams/${stream}/erase`, call);
  }

  erasures(stream: string): AsyncGenerator<api.Erasure> {
    return this.#list(path`streams/${stream}/erasures`);
  }

  stats(subscription: string): Promise<api.SubscriptionStats> {
    return this.#transport.call("GET", path`subscriptions/${subscription}/stats`);
  }

  /** Why there is a backlog, and the last hour's traffic. */
  diagnosis(subscription: string): Promise<api.Diagnosis> {
    return this.#transport.call("GET", path`subscriptions/${subscription}/diagnosis`);
  }

  lanes(subscription: string, options?: api.LanesOptions): AsyncGenerator<api.Lane> {
    return this.#list(path`subscriptions/${subscription}/lanes`, options);
  }

  consumers(subscription: string): AsyncGenerator<api.ConsumerActivity> {
    return this.#list(path`subscriptions/${subscription}/consumers`);
  }

  pauses(subscription: string): AsyncGenerator<api.Pause> {
    return this.#list(path`subscriptions/${subscription}/pauses`);
  }

  /** Stops new leases for some keys, or for the whole subscription, until a resume or `for` a while. */
  pause(subscription: string, options?: api.PauseOptions): Promise<api.Counted> {
    return this.#operate(path`subscriptions/${subscription}/pause`, options ?? {});
  }

  resume(subscription: string, keys?: api.KeySelector): Promise<api.Counted> {
    return this.#operate(path`subscriptions/${subscription}/resume`, keys ?? {});
  }

  /** Ends a backoff now, or gives a held lane fresh attempts. A `payload` replaces that of the held head. */
  async unblock(subscription: string, options: api.UnblockOptions): Promise<api.Counted> {
    const request = fields(options);
    request.payload ??= undefined;
    return this.#operate(path`subscriptions/${subscription}/unblock`, write(request, this.#drafter.codec));
  }

  /** Keeps the running lease of a key from being extended any more, so that it runs out. */
  interrupt(subscription: string, lane: { key: string }): Promise<api.Counted> {
    return this.#operate(path`subscriptions/${subscription}/interrupt`, lane);
  }

  /** Settles a message without processing it. */
  skip(subscription: string, messageId: string): Promise<api.Counted> {
    return this.#operate(path`subscriptions/${subscription}/skip`, { messageId });
  }

  seek(subscription: string, options: api.SeekOptions): Promise<api.SeekResult> {
    return this.#operate(path`subscriptions/${subscription}/seek`, options);
  }

  deadLetters<T = unknown>(
    subscription: string,
    selector?: api.DeadLetterSelector,
  ): AsyncGenerator<api.DeadLetterMessage<T>> {
    return this.#listMessages(path`subscriptions/${subscription}/dead-letters`, selector);
  }

  /** Dead letters by error signature, largest group first. */
  deadLetterGroups(subscription: string): AsyncGenerator<api.DeadLetterGroup> {
    return this.#list(path`subscriptions/${subscription}/dead-letters/groups`);
  }

  /** Puts dead letters at the back of their lanes, with fresh attempts. */
  async redrive(subscription: string, selection: api.RedriveOptions): Promise<api.Counted> {
    const request = fields(selection);
    const { codec } = this.#drafter;
    request.replacements &&= request.replacements.map((one) => write(fields(one, "a replacement"), codec));
    return this.#operate(path`subscriptions/${subscription}/dead-letters/redrive`, request);
  }

  discard(subscription: string, selection: api.DeadLetterSelection): Promise<api.Counted> {
    return this.#operate(path`subscriptions/${subscription}/dead-letters/discard`, selection);
  }

  /** The record of actions, newest first. */
  operations(options?: { subscription?: string }): AsyncGenerator<api.Operation> {
    return this.#list("operations", options);
  }

  operation(id: string): Promise<api.Operation> {
    return this.#transport.call("GET", path`operations/${id}`);
  }

  /** Ends an operation where it stands. One that has ended stays as it is, so look at `cancelledBy`. */
  cancelOperation(id: string): Promise<api.Operation> {
    return this.#transport.call("POST", path`operations/${id}/cancel`);
  }

  /** Creates the stream, or replaces all of its settings. */
  async putStream(name: string, settings?: api.StreamSettings): Promise<api.Stream> {
    return this.#transport.call("PUT", path`streams/${name}`, { body: encode(settings ?? {}) });
  }

  stream(name: string): Promise<api.Stream> {
    return this.#transport.call("GET", path`streams/${name}`);
  }

  streams(): AsyncGenerator<api.Stream> {
    return this.#list("streams");
  }

  /** Deletes its messages and its subscriptions too. */
  deleteStream(name: string): Promise<void> {
    return this.#delete(path`streams/${name}`);
  }

  /** Creates the subscription, or replaces all of its settings. */
  async putSubscription(name: string, settings: api.SubscriptionSettings): Promise<api.Subscription> {
    return this.#transport.call("PUT", path`subscriptions/${name}`, { body: encode(settings) });
  }

  subscription(name: string): Promise<api.Subscription> {
    return this.#transport.call("GET", path`subscriptions/${name}`);
  }

  subscriptions(): AsyncGenerator<api.Subscription> {
    return this.#list("subscriptions");
  }

  deleteSubscription(name: string): Promise<void> {
    return this.#delete(path`subscriptions/${name}`);
  }

  async createApiKey(name: string, options: api.ApiKeyOptions): Promise<api.CreatedApiKey> {
    return discreet(await this.#createSecret("api-keys", name, options));
  }

  apiKeys(): AsyncGenerator<api.ApiKey> {
    return this.#list("api-keys");
  }

  deleteApiKey(id: string): Promise<void> {
    return this.#delete(path`api-keys/${id}`);
  }

  /** Needs the admin token, as the other calls on projects do. */
  createProject(name: string): Promise<{ name: string; apiKey: string }> {
    return this.#createSecret("projects", name);
  }

  projects(): AsyncGenerator<api.Project> {
    return this.#list("projects");
  }

  /** Deletes its keys, streams and subscriptions too. */
  deleteProject(name: string): Promise<void> {
    return this.#delete(path`projects/${name}`);
  }

  /** Those of the caller's own project, with what it uses. */
  quotas(): Promise<api.ProjectQuotas> {
    return this.#transport.call("GET", "quotas");
  }

  /** Needs the admin token, as setting and deleting them do. */
  projectQuotas(project: string): Promise<api.ProjectQuotas> {
    return this.#transport.call("GET", path`projects/${project}/quotas`);
  }

  /** Replaces all of them. */
  async putProjectQuotas(project: string, quotas: api.Quotas): Promise<api.ProjectQuotas> {
    return this.#transport.call("PUT", path`projects/${project}/quotas`, { body: encode(quotas) });
  }

  deleteProjectQuotas(project: string): Promise<void> {
    return this.#delete(path`projects/${project}/quotas`);
  }

  #draftSteps(steps: api.Step[]): api.Step[] {
    const draft = (followUp: api.FollowUp) => this.#drafter.followUp(followUp, {});
    return steps.map((step) => ({ ...fields(step, "a step"), publish: step.publish?.map(draft) }));
  }

  async #onReceipts(route: string, receipts: string[], options?: object): Promise<api.ReceiptResult[]> {
    const body = encode({ receipts, ...fields(options) });
    return (await this.#transport.call<{ results: api.ReceiptResult[] }>("POST", route, { body })).results;
  }

  async *#list<T>(route: string, selectors: object = {}): AsyncGenerator<T> {
    let page: Page<T> | undefined;
    do {
      const cursor = page?.next;
      page = await this.#transport.call<Page<T>>("GET", `${route}?${query({ ...fields(selectors), cursor })}`);
      // Every page has all of these names.
      if (cursor === undefined && page.unreadable?.length) {
        warn(`the list of ${route} leaves out what the broker cannot read: ${page.unreadable.join(", ")}`);
      }
      if (page.unsearched?.length) {
        warn(`the search leaves out streams that did not answer: ${page.unsearched.join(", ")}`);
      }
      yield* page.items;
    } while (page.next !== null);
  }

  async *#listMessages<T extends Encoded>(route: string, selectors?: object): AsyncGenerator<T> {
    for await (const message of this.#list<T>(route, selectors)) yield read(message, this.#drafter.codec);
  }

  /** Resolves once the operation has ended, however long that takes. */
  async #operate<T>(route: string, request: object): Promise<T> {
    const call = { body: withRequestId(request), holdMs: OPERATION_WAIT_MS, whileRemembered: true };
    const reply = await this.#transport.call<T & { operation?: string }>("POST", route, call);
    if (reply.operation === undefined) return reply;
    for (;;) {
      const { result, cancelledBy } = await this.operation(reply.operation).catch((error: unknown) => {
        // The operation goes on whether or not it can be followed.
        if (error instanceof KeylaneError) error.outcomeUnknown = true;
        throw error;
      });
      if (cancelledBy) {
        const message = `Operation ${reply.operation} was cancelled by ${cancelledBy}.`;
        throw new KeylaneError("conflict", message, { status: 409 });
      }
      if (result) return { operationId: reply.operation, ...result } as T;
      await sleep(BETWEEN_POLLS_MS);
    }
  }

  /** It is not repeated after a lost reply, since the first secret would stay valid and unknown. */
  async #createSecret<T>(route: string, name: string, options?: object): Promise<T> {
    return this.#transport.call("POST", route, { body: encode({ name, ...fields(options) }), atMostOnce: true });
  }

  async #delete(route: string): Promise<void> {
    await this.#transport.call("DELETE", route).catch((error: unknown) => {
      // The try whose reply was lost has deleted it.
      if (!(error instanceof KeylaneError && error.code === "not_found" && error.outcomeUnknown)) throw error;
    });
  }
}

function checkpointIn(options: unknown): api.Advance | undefined {
  if (typeof options !== "object" || options === null) {
    // As the callback of an array's method, `publishBatch` is given an index.
    if (typeof options !== "number") checkSurplus("publishBatch", [null, null, options], 2, "give it { checkpoint }");
    return undefined;
  }
  const { checkpoint } = checkOptions("publishBatch", options as api.PublishBatchOptions, ["checkpoint"]);
  return checkpoint === undefined ? undefined : fields(checkpoint, "the checkpoint");
}

function withRequestId(options: object): string {
  const request = fields(options);
  if ("requestId" in request) warn('the option "requestId" is ignored, since the client sets its own');
  return encode({ ...request, requestId: randomUUID() });
}

/** Otherwise every message would spend its attempts on the mistake. */
function checkHandler(handler: unknown): void {
  if (typeof handler !== "function") throw new TypeError("the handler must be a function");
}
