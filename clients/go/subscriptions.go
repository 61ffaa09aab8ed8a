package keylane

import (
	"context"
	"encoding/json"
	"iter"
	"math"
	"time"
)

// SubscriptionSettings says how a stream is delivered. Only Stream is needed: a zero field has the broker's default.
type SubscriptionSettings struct {
	Stream        string `json:"stream"`
	StreamProject string `json:"stream_project,omitzero"`
	// Start counts only at creation.
	Start       Start         `json:"start,omitzero"`
	Lease       time.Duration `json:"lease,omitzero"`
	MaxLease    time.Duration `json:"max_lease,omitzero"`
	MaxInFlight int           `json:"max_in_flight,omitzero"`
	Retry       RetryPolicy   `json:"retry,omitzero"`
	// Delivery is "all", or "latest" to keep only the newest waiting message of each key.
	Delivery string `json:"delivery,omitzero"`
	// OnExpired is "drop" or "dead_letter", for a message that outlives its TTL or the stream's Retention.
	OnExpired           string        `json:"on_expired,omitzero"`
	DeadLetterRetention time.Duration `json:"dead_letter_retention,omitzero"`
	StateRetention      time.Duration `json:"state_retention,omitzero"`
	Filter              *Filter       `json:"filter,omitzero"`
	RateLimit           *RateLimit    `json:"rate_limit,omitzero"`
	Fairness            *Fairness     `json:"fairness,omitzero"`
	// DeadLetterStream is where dead letters are published. They then leave the DLQ.
	DeadLetterStream string       `json:"dead_letter_stream,omitzero"`
	SQS              *SQSSettings `json:"sqs,omitzero"`
}

// SQSSettings says how a subscription behaves as an SQS queue. Only the SQS endpoint goes by it.
type SQSSettings struct {
	Delay                     time.Duration `json:"delay,omitzero"`
	Wait                      time.Duration `json:"wait,omitzero"`
	MaxMessageSize            Size          `json:"max_message_size,omitzero"`
	ContentBasedDeduplication bool          `json:"content_based_deduplication,omitzero"`
	// DeduplicationScope is "queue" or "message_group".
	DeduplicationScope string `json:"deduplication_scope,omitzero"`
	// FIFOThroughputLimit is "per_queue" or "per_message_group_id".
	FIFOThroughputLimit string            `json:"fifo_throughput_limit,omitzero"`
	Tags                map[string]string `json:"tags,omitzero"`
}

// A Start is a place in a log.
type Start string

// The ends of a log.
const (
	Earliest Start = "earliest"
	Latest   Start = "latest"
)

// StartAt is the first message at or after a time.
func StartAt(at time.Time) Start { return Start(at.Format(time.RFC3339Nano)) }

// A RetryPolicy says how often a failed message is tried, and how long its lane waits in between. The pointers are
// for settings whose zero is not their default.
type RetryPolicy struct {
	MaxAttempts    MaxAttempts    `json:"max_attempts,omitzero"`
	InitialBackoff *time.Duration `json:"initial_backoff,omitzero"`
	MaxBackoff     *time.Duration `json:"max_backoff,omitzero"`
	Multiplier     float64        `json:"multiplier,omitzero"`
	Jitter         *bool          `json:"jitter,omitzero"`
	// OnExhausted is "dead_letter" or "hold".
	OnExhausted string `json:"on_exhausted,omitzero"`
}

// MaxAttempts is how many tries a message gets, the first included.
type MaxAttempts int

// Unlimited tries a message until it is handled.
const Unlimited MaxAttempts = math.MaxInt

const unlimitedJSON = `"unlimited"`

// MarshalJSON writes a number, or "unlimited".
func (m MaxAttempts) MarshalJSON() ([]byte, error) {
	if m == Unlimited {
		return []byte(unlimitedJSON), nil
	}
	return json.Marshal(int(m))
}

// UnmarshalJSON reads a number, or "unlimited".
func (m *MaxAttempts) UnmarshalJSON(data []byte) error {
	if string(data) == unlimitedJSON {
		*m = Unlimited
		return nil
	}
	return json.Unmarshal(data, (*int)(m))
}

// A Filter admits only the messages that meet all of its conditions.
type Filter struct {
	KeyPrefix string            `json:"key_prefix,omitzero"`
	Headers   map[string]string `json:"headers,omitzero"`
}

// A RateLimit says how fast messages may be leased.
type RateLimit struct {
	PerKey Rate `json:"per_key,omitzero"`
	Total  Rate `json:"total,omitzero"`
}

// A Rate is so many messages in so long.
type Rate struct {
	Messages int           `json:"messages"`
	Per      time.Duration `json:"per"`
}

// Fairness puts keys in groups that take turns, by what comes before the Separator.
type Fairness struct {
	Separator   string `json:"separator"`
	MaxInFlight int    `json:"max_in_flight,omitzero"`
}

// A Subscription delivers a stream to one set of consumers.
type Subscription struct {
	Name string `json:"name"`
	SubscriptionSettings
	ManagedBy *Resource `json:"managed_by"`
	Retained  bool      `json:"retained"`
	Stats     *Stats    `json:"stats"`
}

// PutSubscription creates a subscription, or replaces all of its settings.
func (c *Client) PutSubscription(ctx context.Context, name string, settings SubscriptionSettings) (Subscription, error) {
	return put[Subscription](ctx, c.transport, path("subscriptions", name), settings)
}

// Subscription reads one.
func (c *Client) Subscription(ctx context.Context, name string) (Subscription, error) {
	return get[Subscription](ctx, c.transport, path("subscriptions", name))
}

// Subscriptions lists those that the caller may see.
func (c *Client) Subscriptions(ctx context.Context) iter.Seq2[Subscription, error] {
	return list[Subscription](ctx, c, "subscriptions", noQuery{})
}

// DeleteSubscription deletes a subscription with its lanes, DLQ and state.
func (c *Client) DeleteSubscription(ctx context.Context, name string) error {
	return remove(ctx, c.transport, path("subscriptions", name))
}
