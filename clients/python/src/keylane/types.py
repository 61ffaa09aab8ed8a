"""The requests and replies of the HTTP API, as plain dictionaries. The API's reference says what each field means."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, Literal, NotRequired, Required, TypeAlias, TypedDict

Duration: TypeAlias = timedelta | str
"""As a string, whole numbers of `d`, `h`, `m`, `s` and `ms`, largest first: `"1h30m"`."""
Time: TypeAlias = datetime | str
"""It must have a zone. Replies give strings, which `datetime.fromisoformat` reads."""
LaneState: TypeAlias = Literal["ready", "in_flight", "retrying", "throttled", "held", "paused"]
DeliveryState: TypeAlias = Literal[
    "waiting",
    "in_flight",
    "retrying",
    "held",
    "acked",
    "dead_lettered",
    "skipped",
    "discarded",
    "filtered",
    "expired",
    "superseded",
    "lapsed",
]
Action: TypeAlias = Literal["pause", "resume", "unblock", "skip", "seek", "redrive", "discard"]
NackScope: TypeAlias = Literal["key", "group", "subscription"]
"""What waits after a release. Without `fairness`, a group is one key."""
DeliveryMode: TypeAlias = Literal["all", "latest"]
"""With `latest`, a key's newer message replaces one that waits."""
OnExpired: TypeAlias = Literal["drop", "dead_letter"]
"""What becomes of a message that outlives its `ttl` or the stream's `retention` unsettled."""
Health: TypeAlias = Literal["trouble", "notice", "ok"]
Cause: TypeAlias = Literal[
    "retained",
    "paused",
    "no_consumer",
    "held_lanes",
    "in_flight_limit",
    "group_limit",
    "rate_limit",
    "long_lease",
    "retrying_lanes",
    "paused_lanes",
    "hot_key",
    "catching_up",
    "old_message",
    "dead_letters",
    "expired",
    "behind",
    "not_allowed",
    "failing_operation",
    "forwarding",
    "backing_off",
]
"""A later broker may add more."""


class Repeat(TypedDict, total=False):
    """Give `every`, or else `cron`, whose `timezone` is UTC by default."""

    every: Duration
    cron: str
    timezone: str


class PayloadOptions(TypedDict, total=False):
    content_type: str
    """A media type. It goes before the codec's."""
    encoding: Literal["base64"]
    """Bytes need none. With it, the payload is bytes or their base64, and the codec does not see it."""


class PublishOptions(PayloadOptions, total=False):
    headers: Mapping[str, str]
    idempotency_key: str
    deliver_at: Time
    delay: Duration
    ttl: Duration
    """It is never leased later than this after it has joined the log."""
    timer: str
    """A name for a scheduled message. It replaces the pending one of that stream, key and name."""
    repeat: Repeat
    cancel_timers: Sequence[str]


class NewMessage(PublishOptions):
    key: str | int
    payload: Any


class FollowUp(NewMessage):
    stream: str


class Published(TypedDict):
    id: str
    offset: int | None
    duplicate: bool


class Advance(TypedDict):
    """Stores a batch only if the stream's checkpoint of this name is at `after`, and moves it in the same commit."""

    name: str
    after: Any
    """Its present value: `None` if there is none yet."""
    value: Any
    """Any JSON value but `None`, of up to 64 KiB."""


class Checkpoint(TypedDict):
    """How far one source has got."""

    name: str
    value: Any
    """`None` if there is none."""
    updated_at: str | None


class _Payload(TypedDict):
    payload: Any
    """A JSON value, `bytes`, or what the client's codec has made of those."""
    content_type: NotRequired[str]
    decode_error: NotRequired[str]
    """Why the codec has refused it. `payload` is then the JSON value or the bytes."""


class _Content(_Payload):
    id: str
    key: str
    headers: dict[str, str]
    published_at: str


class StoredMessage(_Content):
    offset: int


class ScheduledMessage(_Content):
    deliver_at: str
    timer: NotRequired[str | None]
    repeat: NotRequired[Repeat | None]
    ttl: NotRequired[str | None]


class Delivery(StoredMessage):
    attempt: int
    fence: int
    receipt: str
    lease_expires_at: str
    state: NotRequired[Any]


class DeadLetterMessage(StoredMessage):
    signature: str
    error: str | None
    attempts: int
    dead_at: str


class KeySelector(TypedDict, total=False):
    """One key, the keys with a prefix, or with neither, all of them."""

    key: str
    key_prefix: str


class UnblockOptions(KeySelector, PayloadOptions, total=False):
    payload: Any
    """With `key`: what this subscription gets in place of the payload of that held lane's head."""
    message_id: str
    """With `payload`: refuse unless the head is this message."""


class EraseOptions(KeySelector, total=False):
    """Give exactly one of `key`, `key_prefix` and `key_hash`."""

    key_hash: str
    """That of an earlier erasure, to do it again after a restore."""
    dry_run: bool


class Erased(TypedDict):
    operation_id: NotRequired[str | None]
    count: int | None
    """`None` if counting the messages takes over 10 s."""
    key_hash: str


class Erasure(TypedDict):
    id: str
    key_hash: str
    is_prefix: bool
    actor: str
    at: str
    state: Literal["running", "done"]
    count: int | None


class Found(TypedDict):
    stream: str
    id: str
    key: str
    matched: Literal["id", "key", "header"]
    header: str | None
    offset: int | None
    published_at: str


class BrowseOptions(KeySelector, total=False):
    from_offset: int
    from_time: Time


class Step(TypedDict, total=False):
    """An ack with effects, which happen all or none."""

    receipt: Required[str]
    publish: Sequence[FollowUp]
    state: Any
    """`None` counts as left out. To clear the state, give `clear_state`."""
    clear_state: bool
    cancel_timers: Sequence[str]


class StepError(TypedDict):
    code: str
    detail: str


class StepResult(TypedDict):
    receipt: str
    status: Literal["ok", "lease_lost", "refused"]
    error: StepError | None


class KeyState(TypedDict):
    key: str
    state: Any
    updated_at: str


class Forwarding(TypedDict):
    """The follow-ups that wait for one stream."""

    stream: str
    count: int
    bytes: int
    since: str
    cause: str | None


class ReceiveOptions(TypedDict, total=False):
    max_messages: int
    max_per_key: int
    max_keys: int
    wait: Duration
    lease: Duration
    consumer: str
    ack: Sequence[str]
    steps: Sequence[Step]


class NackOptions(TypedDict, total=False):
    error: str
    retry_after: Duration
    action: Literal["retry", "release", "dead_letter"]
    scope: NackScope
    """What waits for `retry_after`. Any but `"key"` needs the action `"release"`, and waits at most a day."""


class ReceiptResult(TypedDict):
    receipt: str
    status: Literal["ok", "lease_lost"]
    lease_expires_at: NotRequired[str]


class Received(TypedDict):
    messages: list[Delivery]
    acks: list[ReceiptResult]
    steps: NotRequired[list[StepResult]]


class StreamLimits(TypedDict, total=False):
    max_message_size: int | str
    max_backlog: int | None
    max_backlog_per_key: int | None


class StreamSettings(TypedDict, total=False):
    retention: Duration
    dedup_window: Duration
    allowed_projects: Sequence[str]
    indexed_headers: Sequence[str]
    """Up to 4 names, whose values `search` finds from then on."""
    limits: StreamLimits


class RetryPolicy(TypedDict, total=False):
    max_attempts: int | Literal["unlimited"]
    initial_backoff: Duration
    max_backoff: Duration
    multiplier: float
    jitter: bool
    on_exhausted: Literal["dead_letter", "hold"]


class Filter(TypedDict, total=False):
    """A message must meet every condition."""

    key_prefix: str
    headers: Mapping[str, str]


class Rate(TypedDict):
    """A token bucket that holds `messages`, and refills evenly over `per`."""

    messages: int
    per: Duration


class RateLimit(TypedDict, total=False):
    per_key: Rate
    total: Rate


class Fairness(TypedDict):
    separator: str
    max_in_flight: NotRequired[int]


class SqsSettings(TypedDict, total=False):
    """How a subscription behaves as an SQS queue. Only the SQS endpoint goes by it."""

    delay: Duration
    wait: Duration
    max_message_size: int | str
    content_based_deduplication: bool
    deduplication_scope: Literal["queue", "message_group"]
    fifo_throughput_limit: Literal["per_queue", "per_message_group_id"]
    tags: Mapping[str, str]


class SubscriptionSettings(TypedDict, total=False):
    stream: Required[str]
    stream_project: str | None
    start: Time
    lease: Duration
    max_lease: Duration | None
    """No lease is extended past this long after its start."""
    max_in_flight: int
    retry: RetryPolicy
    dead_letter_retention: Duration
    state_retention: Duration | None
    """A key's state is cleared this long after its last write."""
    filter: Filter | None
    rate_limit: RateLimit | None
    fairness: Fairness | None
    delivery: DeliveryMode | None
    on_expired: OnExpired | None
    dead_letter_stream: str | None
    """Dead letters are published to this stream, and leave the DLQ."""
    sqs: SqsSettings | None


class Resource(TypedDict):
    """The Kubernetes resource that declares something."""

    kind: str
    namespace: str
    name: str
    uid: str
    generation: int


class _Declared(TypedDict):
    name: str
    managed_by: Resource | None
    retained: bool


class StreamStats(TypedDict):
    messages: int
    bytes: int
    scheduled: int
    backlog: int
    dead_letters: int
    first_offset: int
    next_offset: int


class Stream(_Declared):
    retention: str
    dedup_window: str
    allowed_projects: list[str]
    indexed_headers: NotRequired[list[str]]
    limits: StreamLimits
    stats: StreamStats | None


class SubscriptionStats(TypedDict):
    backlog: int
    in_flight: int
    dead_letters: int
    expired: int
    oldest_pending_at: str | None
    runnable_lanes: int
    paused: bool
    catching_up: bool
    lanes: dict[LaneState, int]
    filtered: int
    groups: int
    groups_at_limit: int
    forwarding: NotRequired[int]
    state_bytes: NotRequired[int]
    superseded: NotRequired[int]
    lapsed: NotRequired[int]


class Finding(TypedDict):
    cause: Cause
    health: Health
    summary: str
    key: str | None


class Minute(TypedDict):
    at: str
    published: int
    acked: int
    failed: int


class Diagnosis(TypedDict):
    health: Health
    summary: str
    findings: list[Finding]
    stats: SubscriptionStats
    minutes: list[Minute]
    counted_since: str


class Subscription(_Declared):
    stream: str
    stream_project: str | None
    start: str
    lease: str
    max_lease: NotRequired[str | None]
    max_in_flight: int
    retry: RetryPolicy
    dead_letter_retention: str
    state_retention: NotRequired[str | None]
    filter: Filter | None
    rate_limit: RateLimit | None
    fairness: Fairness | None
    delivery: NotRequired[DeliveryMode | None]
    on_expired: NotRequired[OnExpired | None]
    dead_letter_stream: NotRequired[str | None]
    sqs: NotRequired[SqsSettings | None]
    stats: SubscriptionStats | None


class LanesOptions(KeySelector, total=False):
    state: LaneState
    sort: Literal["backlog", "age"]


class Lane(TypedDict):
    key: str
    state: LaneState
    backlog: int
    head_id: str | None
    oldest_pending_at: str | None
    attempt: int
    consumer: str | None
    next_attempt_at: str | None
    last_error: str | None
    expired: int


class ConsumerActivity(TypedDict):
    consumer: str | None
    last_seen_at: str
    in_flight: int
    oldest_lease_at: str | None


class Pause(TypedDict):
    key: str | None
    key_prefix: str | None
    actor: str
    at: str
    until: NotRequired[str | None]
    """When it lifts itself. `None` if it lasts until a resume."""


class SeekOptions(KeySelector, total=False):
    """Give exactly one of `offset`, `time` and `to`."""

    offset: int
    time: Time
    to: Literal["earliest", "latest"]
    skip_earlier: bool
    clear_state: bool
    dry_run: bool


class DeadLetterSelector(KeySelector, total=False):
    """A letter must match every selector given."""

    signature: str
    dead_after: Time
    dead_before: Time


class DeadLetterSelection(DeadLetterSelector, total=False):
    """At least one selector is needed, or `all`."""

    message_ids: Sequence[str]
    all: bool
    limit: int
    dry_run: bool


class Replacement(PayloadOptions):
    """What one subscription gets in place of a dead letter's payload."""

    id: str
    payload: Any


class RedriveOptions(DeadLetterSelection, total=False):
    replacements: Sequence[Replacement]
    """Selects these letters, up to 1,000."""


class DeadLetterGroup(TypedDict):
    signature: str
    count: int
    example_error: str | None
    first_at: str
    last_at: str


class Counted(TypedDict):
    operation_id: NotRequired[str]
    count: int


class SeekResult(TypedDict):
    operation_id: NotRequired[str]
    replayed: int
    skipped: int
    dead_letters_removed: int
    backlog: int


class Operation(TypedDict):
    id: str
    subscription: str
    action: Action
    request: dict[str, Any]
    actor: str
    at: str
    state: Literal["running", "done"]
    result: Counted | SeekResult | None
    kind: NotRequired[Literal["interrupt", "discard_follow_ups", "erase"] | None]
    """What it was, if `action` only comes near: an interrupt has the action `unblock`."""
    cancelled_by: NotRequired[str | None]
    """Who ended it early. Its `result` is what it had done by then."""


class Attempt(TypedDict):
    attempt: int
    consumer: str | None
    started_at: str
    duration_ms: int | None
    outcome: Literal["acked", "nacked", "released", "lease_expired"] | None
    error: str | None


class TracedAction(TypedDict):
    operation: str
    action: Action
    actor: str
    at: str


class TracedReplacement(_Payload):
    actor: str
    at: str


class DeliveryTrace(TypedDict):
    subscription: str
    state: DeliveryState
    blocked_by: str | None
    attempts: list[Attempt]
    actions: list[TracedAction]
    replacement: NotRequired[TracedReplacement | None]


class CausedBy(TypedDict):
    id: str
    subscription: str


class TracedFollowUp(TypedDict):
    subscription: str
    stream: str
    id: str | None
    """`None` while it waits, or if it was discarded."""


class Trace(_Content):
    stream: str
    state: Literal["scheduled", "cancelled", "published"]
    offset: int | None
    deliver_at: str | None
    ttl: NotRequired[str | None]
    deliveries: list[DeliveryTrace]
    caused_by: NotRequired[CausedBy | None]
    follow_ups: NotRequired[list[TracedFollowUp]]


class Project(TypedDict):
    name: str
    kubernetes: bool
    created_at: str


class CreatedProject(TypedDict):
    name: str
    api_key: str


class Quotas(TypedDict, total=False):
    """The limits on a project. One that is `None` or left out does not apply."""

    stored_bytes: int | str | None
    retention: Duration | None
    streams: int | None
    subscriptions: int | None
    publish_rate: Rate | None
    forbid_manage: bool


class Usage(TypedDict):
    stored_bytes: int
    retention: str | None
    streams: int
    subscriptions: int


class ProjectQuotas(TypedDict):
    project: str
    quotas: Quotas
    usage: Usage
    managed_by: Resource | None


class ApiKeyOptions(TypedDict, total=False):
    """Lists hold names, `prefix*` or `*`."""

    publish: Sequence[str]
    read: Sequence[str]
    consume: Sequence[str]
    observe: Sequence[str]
    operate: Sequence[str]
    manage: bool
    expires_at: Time
    sqs: bool
    """Also make AWS credentials for the SQS endpoint. They have the key's scopes, and end with it."""


class CreatedApiKey(TypedDict):
    """With `sqs` it has the AWS fields, and its `repr` hides both secrets."""

    id: str
    api_key: str
    aws_access_key_id: NotRequired[str]
    aws_secret_access_key: NotRequired[str]


class ApiKey(TypedDict):
    id: str
    name: str
    publish: list[str]
    read: list[str]
    consume: list[str]
    observe: list[str]
    operate: list[str]
    manage: bool
    created_at: str
    expires_at: str | None
    managed_by: Resource | None
