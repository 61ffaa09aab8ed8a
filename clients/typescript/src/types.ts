// The requests and replies of the HTTP API, with fields in camelCase. The API's reference says what each means.

import type { ErrorCode } from "./errors.js";

/** Whole numbers of `d`, `h`, `m`, `s` and `ms`, largest first: `"1h30m"`. */
export type Duration = string;
/** RFC 3339, in UTC with milliseconds. */
export type Timestamp = string;
/** A `Date`, or RFC 3339 with a zone. */
export type Time = Date | string;

export interface PayloadOptions {
  /** A media type. It goes before the codec's. */
  contentType?: string;
  /**
   * With it, the payload is bytes or their base64, and the codec does not see it. A `Buffer` needs this or a
   * `contentType` to go as bytes, and not as its `toJSON`.
   */
  encoding?: "base64";
}

export interface NewMessage<T = unknown> extends PayloadOptions {
  /** An integer is taken as its digits. */
  key: string | number | bigint;
  /** A `Uint8Array`, any JSON value, which may hold bigints, or what the client's codec takes. */
  payload: T;
  headers?: Record<string, string>;
  /** Makes a later message with this and the same `key` a duplicate. */
  idempotencyKey?: string;
  deliverAt?: Time;
  delay?: Duration;
  /** It is never leased later than this after it has joined the log. */
  ttl?: Duration;
  /** Replaces the pending message of this stream, key and name. It needs `delay`, `deliverAt` or `repeat`. */
  timer?: string;
  /** Publishes a new message at each tick, until the `timer` is cancelled. */
  repeat?: Repeat;
  /** Timers of this key, which are cancelled as the message is stored. */
  cancelTimers?: string[];
}

/** `cron` has five fields, and `timezone` is UTC by default. */
export type Repeat = { every: Duration } | { cron: string; timezone?: string };

/** A message that a step publishes. */
export interface FollowUp<T = unknown> extends NewMessage<T> {
  stream: string;
}

/** An ack with its effects, all or none. */
export interface Step<S = unknown> {
  receipt: string;
  publish?: FollowUp[];
  /** Null counts as left out. */
  state?: S;
  clearState?: boolean;
  /** Timers of the message's key, in the stream that the subscription reads. They are cancelled before `publish`. */
  cancelTimers?: string[];
}

export interface StepResult {
  receipt: string;
  /** After `refused`, the lease is still live. */
  status: "ok" | "lease_lost" | "refused";
  error: { code: ErrorCode; detail: string } | null;
}

export interface KeyState<S = unknown> {
  key: string;
  /** Integers beyond `Number.MAX_SAFE_INTEGER` are bigints. */
  state: S;
  updatedAt: Timestamp;
}

/** The follow-ups that have been accepted for a stream, and are not in it yet. */
export interface Forwarding {
  stream: string;
  count: number;
  bytes: number;
  since: Timestamp;
  /** Null unless they are stuck. */
  cause: string | null;
}

export interface Published {
  id: string;
  /** Null for a scheduled message. */
  offset: number | null;
  duplicate: boolean;
}

/** Stores a batch only if the stream's checkpoint of this name is at `after`, and moves it in the same commit. */
export interface Advance<V = unknown> {
  name: string;
  /** Its present value: null if there is none yet. */
  after: V | null;
  /** Any JSON value but null, of up to 64 KiB. It may hold bigints. */
  value: V;
}

export interface PublishBatchOptions {
  checkpoint?: Advance;
}

/** How far one source has got. */
export interface Checkpoint<V = unknown> {
  name: string;
  /** Null if there is none. Integers beyond `Number.MAX_SAFE_INTEGER` are bigints. */
  value: V | null;
  updatedAt: Timestamp | null;
}

interface Payload<T> {
  /** Bytes are a `Buffer`, and integers beyond `Number.MAX_SAFE_INTEGER` are bigints. A codec has decoded it. */
  payload: T;
  contentType?: string;
  /** Why the codec has refused it. `payload` is then the JSON value or the bytes. A handler never sees this. */
  decodeError?: string;
}

interface Content<T> extends Payload<T> {
  id: string;
  key: string;
  headers: Record<string, string>;
  publishedAt: Timestamp;
}

export interface StoredMessage<T = unknown> extends Content<T> {
  offset: number;
}

export interface ScheduledMessage<T = unknown> extends Content<T> {
  deliverAt: Timestamp;
  timer?: string | null;
  repeat?: Repeat | null;
  ttl?: Duration | null;
}

export interface Delivery<T = unknown> extends StoredMessage<T> {
  attempt: number;
  /** Rises with every lease on this lane. Refuse a lower one than you have seen for the key. */
  fence: number;
  receipt: string;
  leaseExpiresAt: Timestamp;
  /** The key's state, or null. A broker from before steps leaves it out. */
  state?: unknown;
}

export interface DeadLetterMessage<T = unknown> extends StoredMessage<T> {
  signature: string;
  error: string | null;
  attempts: number;
  deadAt: Timestamp;
}

/** One key, the keys with a prefix, or with neither, all of them. */
export interface KeySelector {
  key?: string;
  keyPrefix?: string;
}

export interface UnblockOptions extends KeySelector, PayloadOptions {
  /** With `key`: what this subscription gets in place of the payload of that held lane's head. */
  payload?: unknown;
  /** With `payload`: refuse unless the head is this message. */
  messageId?: string;
}

/** Give exactly one of `key`, `keyPrefix` and `keyHash`. */
export interface EraseOptions extends KeySelector {
  /** That of an earlier erasure, to do it again after a restore. */
  keyHash?: string;
  dryRun?: boolean;
}

export interface Erased {
  /** A dry run has none. */
  operationId?: string | null;
  /** Null if counting the messages takes over 10 s. */
  count: number | null;
  keyHash: string;
}

export interface Erasure {
  id: string;
  keyHash: string;
  isPrefix: boolean;
  actor: string;
  at: Timestamp;
  state: "running" | "done";
  count: number | null;
}

export interface Found {
  stream: string;
  id: string;
  key: string;
  matched: "id" | "key" | "header";
  header: string | null;
  /** Null for a scheduled message. */
  offset: number | null;
  publishedAt: Timestamp;
}

export interface BrowseOptions extends KeySelector {
  fromOffset?: number;
  fromTime?: Time;
}

export interface ReceiveOptions {
  maxMessages?: number;
  /** Leases up to this many consecutive messages of a key together. Acking one acks those before it. */
  maxPerKey?: number;
  /** The most keys in the reply, such as one for each idle handler of batches. */
  maxKeys?: number;
  wait?: Duration;
  lease?: Duration;
  consumer?: string;
  /** Receipts to ack first. */
  ack?: string[];
  /** Steps to take before those acks. */
  steps?: Step[];
}

export interface Received<T = unknown> {
  messages: Delivery<T>[];
  acks: ReceiptResult[];
  steps?: StepResult[];
}

/** The message's key, its whole group, or the whole subscription. Without `fairness`, a group is one key. */
export type NackScope = "key" | "group" | "subscription";

export interface NackOptions {
  error?: string;
  retryAfter?: Duration;
  action?: "retry" | "release" | "dead_letter";
  /** What waits for `retryAfter`. Any but `"key"` needs the action `"release"`, and waits at most a day. */
  scope?: NackScope;
}

export interface ReceiptResult {
  receipt: string;
  status: "ok" | "lease_lost";
  /** After an extend: the new deadline, which `maxLease` may have kept from moving. */
  leaseExpiresAt?: Timestamp;
}

export interface StreamLimits {
  /** Bytes, or a size such as `"512Ki"`. */
  maxMessageSize: number | string;
  maxBacklog: number | null;
  maxBacklogPerKey: number | null;
}

export interface StreamSettings {
  retention?: Duration;
  dedupWindow?: Duration;
  allowedProjects?: string[];
  /** Up to 4 names, whose values `search` finds from then on. */
  indexedHeaders?: string[];
  limits?: Partial<StreamLimits>;
}

export interface RetryPolicy {
  maxAttempts: number | "unlimited";
  initialBackoff: Duration;
  maxBackoff: Duration;
  multiplier: number;
  jitter: boolean;
  onExhausted: "dead_letter" | "hold";
}

/** A message must meet every condition. */
export interface Filter {
  keyPrefix?: string;
  headers?: Record<string, string>;
}

/** A token bucket that holds `messages`, and refills evenly over `per`. */
export interface Rate {
  messages: number;
  per: Duration;
}

export interface RateLimit {
  perKey?: Rate;
  total?: Rate;
}

export interface Fairness {
  /** A key's group is the part before the first of these. */
  separator: string;
  /** The most live leases in one group. */
  maxInFlight?: number;
}

/** How a subscription behaves as an SQS queue. Only the SQS endpoint goes by it. */
export interface SqsSettings {
  delay?: Duration;
  wait?: Duration;
  maxMessageSize?: number | string;
  contentBasedDeduplication?: boolean;
  deduplicationScope?: "queue" | "message_group";
  fifoThroughputLimit?: "per_queue" | "per_message_group_id";
  tags?: Record<string, string>;
}

export interface SubscriptionSettings {
  stream: string;
  streamProject?: string | null;
  /** `"earliest"`, `"latest"` or a time. */
  start?: Time;
  lease?: Duration;
  /** No lease is extended past this long after its start. */
  maxLease?: Duration | null;
  maxInFlight?: number;
  retry?: Partial<RetryPolicy>;
  deadLetterRetention?: Duration;
  /** How long a key's state stays after its last write. By default, for ever. */
  stateRetention?: Duration | null;
  filter?: Filter | null;
  rateLimit?: RateLimit | null;
  fairness?: Fairness | null;
  /** With `"latest"`, a key's newer message replaces one that waits. */
  delivery?: "all" | "latest" | null;
  /** What becomes of a message that outlives its `ttl` or the stream's `retention` unsettled. */
  onExpired?: "drop" | "dead_letter" | null;
  /** Dead letters are published to this stream, and leave the DLQ. */
  deadLetterStream?: string | null;
  sqs?: SqsSettings | null;
}

/** The Kubernetes resource that declares something. */
export interface Resource {
  kind: string;
  namespace: string;
  name: string;
  uid: string;
  generation: number;
}

interface Declared<Stats> {
  name: string;
  managedBy: Resource | null;
  retained: boolean;
  /** Null in a list, if the stream cannot be reached just now. */
  stats: Stats | null;
}

/** An older broker leaves out the settings in `Newer`. */
type Reported<Settings, Newer extends keyof Settings> = Required<Omit<Settings, Newer>> & Pick<Settings, Newer>;

export interface Stream extends Reported<StreamSettings, "indexedHeaders">, Declared<StreamStats> {
  limits: StreamLimits;
}

export interface Subscription
  extends
    Reported<SubscriptionSettings, "maxLease" | "stateRetention" | "delivery" | "onExpired" | "deadLetterStream" | "sqs">,
    Declared<SubscriptionStats> {
  start: string;
  retry: RetryPolicy;
}

export interface StreamStats {
  messages: number;
  bytes: number;
  scheduled: number;
  backlog: number;
  deadLetters: number;
  firstOffset: number;
  nextOffset: number;
}

export interface SubscriptionStats {
  backlog: number;
  inFlight: number;
  deadLetters: number;
  expired: number;
  oldestPendingAt: Timestamp | null;
  /** How many handlers could work now: the figure to autoscale on. */
  runnableLanes: number;
  paused: boolean;
  catchingUp: boolean;
  lanes: Record<"ready" | "inFlight" | "retrying" | "throttled" | "held" | "paused", number>;
  filtered: number;
  groups: number;
  groupsAtLimit: number;
  /** Follow-ups that have been accepted, and are not in their streams yet. */
  forwarding?: number;
  stateBytes?: number;
  superseded?: number;
  lapsed?: number;
}

export type Health = "trouble" | "notice" | "ok";

/** A later broker may add more. */
export type Cause =
  | "retained"
  | "paused"
  | "no_consumer"
  | "held_lanes"
  | "in_flight_limit"
  | "group_limit"
  | "rate_limit"
  | "long_lease"
  | "retrying_lanes"
  | "paused_lanes"
  | "hot_key"
  | "catching_up"
  | "old_message"
  | "dead_letters"
  | "expired"
  | "behind"
  | "not_allowed"
  | "failing_operation"
  | "forwarding"
  | "backing_off";

export interface Finding {
  cause: Cause;
  health: Health;
  summary: string;
  /** A lane to look at. */
  key: string | null;
}

export interface Diagnosis {
  health: Health;
  summary: string;
  /** Worst first. */
  findings: Finding[];
  stats: SubscriptionStats;
  minutes: { at: Timestamp; published: number; acked: number; failed: number }[];
  countedSince: Timestamp;
}

export type LaneState = "ready" | "in_flight" | "retrying" | "throttled" | "held" | "paused";

export interface LanesOptions extends KeySelector {
  state?: LaneState;
  sort?: "backlog" | "age";
}

export interface Lane {
  key: string;
  state: LaneState;
  backlog: number;
  headId: string | null;
  oldestPendingAt: Timestamp | null;
  attempt: number;
  consumer: string | null;
  nextAttemptAt: Timestamp | null;
  lastError: string | null;
  expired: number;
}

export interface ConsumerActivity {
  consumer: string | null;
  lastSeenAt: Timestamp;
  inFlight: number;
  oldestLeaseAt: Timestamp | null;
}

export interface PauseOptions extends KeySelector {
  /** The pause lifts itself after this long. */
  for?: Duration;
}

export interface Pause {
  key: string | null;
  keyPrefix: string | null;
  actor: string;
  at: Timestamp;
  /** When it lifts itself. Null if it lasts until a resume. */
  until?: Timestamp | null;
}

/** Give exactly one of `offset`, `time` and `to`. */
export interface SeekOptions extends KeySelector {
  offset?: number;
  time?: Time;
  to?: "earliest" | "latest";
  skipEarlier?: boolean;
  /** Clears the state of the selected keys, so that a replay rebuilds it. */
  clearState?: boolean;
  dryRun?: boolean;
}

/** A letter must match every selector given. */
export interface DeadLetterSelector extends KeySelector {
  signature?: string;
  deadAfter?: Time;
  deadBefore?: Time;
}

/** At least one selector is needed, or `all`. */
export interface DeadLetterSelection extends DeadLetterSelector {
  messageIds?: string[];
  all?: boolean;
  limit?: number;
  dryRun?: boolean;
}

/** What one subscription gets in place of a dead letter's payload. */
export interface Replacement<T = unknown> extends PayloadOptions {
  id: string;
  payload: T;
}

export interface RedriveOptions extends DeadLetterSelection {
  /** Selects these letters, up to 1,000. */
  replacements?: Replacement[];
}

export interface DeadLetterGroup {
  signature: string;
  count: number;
  exampleError: string | null;
  firstAt: Timestamp;
  lastAt: Timestamp;
}

export interface Counted {
  /** A dry run has none. */
  operationId?: string;
  count: number;
}

export interface SeekResult {
  /** A dry run has none. */
  operationId?: string;
  replayed: number;
  skipped: number;
  deadLettersRemoved: number;
  backlog: number;
}

export type Action = "pause" | "resume" | "unblock" | "skip" | "seek" | "redrive" | "discard";

export interface Operation {
  id: string;
  subscription: string;
  action: Action;
  request: Record<string, unknown>;
  actor: string;
  at: Timestamp;
  state: "running" | "done";
  result: Counted | SeekResult | null;
  /** What it was, if `action` only comes near: an interrupt has the action `unblock`. */
  kind?: "interrupt" | "discard_follow_ups" | "erase" | null;
  /** Who ended it early. Its `result` is what it had done by then. */
  cancelledBy?: string | null;
}

export interface Trace<T = unknown> extends Content<T> {
  stream: string;
  state: "scheduled" | "cancelled" | "published";
  offset: number | null;
  deliverAt: Timestamp | null;
  ttl?: Duration | null;
  deliveries: DeliveryTrace<T>[];
  /** The message whose step published this one. */
  causedBy?: { id: string; subscription: string } | null;
  /** What its own steps published. An `id` is null while that message waits, or if it was discarded. */
  followUps?: { subscription: string; stream: string; id: string | null }[];
}

export interface DeliveryTrace<T = unknown> {
  subscription: string;
  state: "waiting" | "in_flight" | "retrying" | "held" | SettledState | "superseded" | "lapsed";
  blockedBy: string | null;
  attempts: Attempt[];
  actions: { operation: string; action: Action; actor: string; at: Timestamp }[];
  /** What this subscription got in place of the payload. */
  replacement?: (Payload<T> & { actor: string; at: Timestamp }) | null;
}

type SettledState = "acked" | "dead_lettered" | "skipped" | "discarded" | "filtered" | "expired";

export interface Attempt {
  attempt: number;
  consumer: string | null;
  startedAt: Timestamp;
  durationMs: number | null;
  outcome: "acked" | "nacked" | "released" | "lease_expired" | null;
  error: string | null;
}

export interface Project {
  name: string;
  kubernetes: boolean;
  createdAt: Timestamp;
}

/** The limits on a project. One that is null or left out does not apply. */
export interface Quotas {
  /** Bytes, or a size such as `"50Gi"`. */
  storedBytes?: number | string | null;
  retention?: Duration | null;
  streams?: number | null;
  subscriptions?: number | null;
  publishRate?: Rate | null;
  forbidManage?: boolean;
}

export interface Usage {
  storedBytes: number;
  /** The longest among the project's streams. */
  retention: Duration | null;
  streams: number;
  subscriptions: number;
}

export interface ProjectQuotas {
  project: string;
  quotas: Required<Quotas>;
  usage: Usage;
  managedBy: Resource | null;
}

/** Lists hold names, `prefix*` or `*`. */
export interface Scopes {
  publish: string[];
  read: string[];
  consume: string[];
  observe: string[];
  operate: string[];
  manage: boolean;
}

export interface ApiKeyOptions extends Partial<Scopes> {
  expiresAt?: Time;
  /** Also make AWS credentials for the SQS endpoint. They have the key's scopes, and end with it. */
  sqs?: boolean;
}

/** With `sqs` it has the AWS fields, and `console.log` hides both secrets. */
export interface CreatedApiKey {
  id: string;
  apiKey: string;
  awsAccessKeyId?: string;
  awsSecretAccessKey?: string;
}

export interface ApiKey extends Scopes {
  id: string;
  name: string;
  createdAt: Timestamp;
  expiresAt: Timestamp | null;
  managedBy: Resource | null;
}
