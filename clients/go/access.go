package keylane

import (
	"context"
	"fmt"
	"iter"
	"time"
)

// Scopes says what a key or a group may do. The lists hold names, "prefix*" or "*".
type Scopes struct {
	// Publish and Read are of streams.
	Publish []string `json:"publish,omitzero"`
	Read    []string `json:"read,omitzero"`
	// Consume, Observe and Operate are of subscriptions.
	Consume []string `json:"consume,omitzero"`
	Observe []string `json:"observe,omitzero"`
	Operate []string `json:"operate,omitzero"`
	// Manage allows everything.
	Manage bool `json:"manage,omitzero"`
}

// APIKeySettings describes a key to create.
type APIKeySettings struct {
	Name string `json:"name"`
	Scopes
	ExpiresAt time.Time `json:"expires_at,omitzero"`
	// SQS also asks for AWS credentials, which have the key's scopes and end with it. No list reports it.
	SQS bool `json:"sqs,omitzero"`
}

// An APIKey is a key without its secret.
type APIKey struct {
	ID string `json:"id"`
	APIKeySettings
	CreatedAt time.Time `json:"created_at"`
	ManagedBy *Resource `json:"managed_by"`
}

// A CreatedAPIKey has the secret, which is not shown again.
type CreatedAPIKey struct {
	ID     string `json:"id"`
	APIKey string `json:"api_key"`
	// The credentials for the SQS endpoint are empty unless they were asked for.
	AWSAccessKeyID     string `json:"aws_access_key_id,omitzero"`
	AWSSecretAccessKey string `json:"aws_secret_access_key,omitzero"`
}

// String leaves out the secrets.
func (k CreatedAPIKey) String() string {
	return fmt.Sprintf("keylane.CreatedAPIKey{ID:%q, AWSAccessKeyID:%q}", k.ID, k.AWSAccessKeyID)
}

// GoString leaves them out of %#v too.
func (k CreatedAPIKey) GoString() string { return k.String() }

// CreateAPIKey is not repeated after a lost reply, since that would make a second key.
func (c *Client) CreateAPIKey(ctx context.Context, settings APIKeySettings) (CreatedAPIKey, error) {
	return post[CreatedAPIKey](ctx, c.transport, "api-keys", settings, ifNothingDone)
}

// APIKeys lists those of the project.
func (c *Client) APIKeys(ctx context.Context) iter.Seq2[APIKey, error] {
	return list[APIKey](ctx, c, "api-keys", noQuery{})
}

// DeleteAPIKey revokes one.
func (c *Client) DeleteAPIKey(ctx context.Context, id string) error {
	return remove(ctx, c.transport, path("api-keys", id))
}

// GroupGrantSettings gives scopes to the people in some groups.
type GroupGrantSettings struct {
	Groups []string `json:"groups"`
	Scopes
}

// A GroupGrant is a named [GroupGrantSettings].
type GroupGrant struct {
	Name string `json:"name"`
	GroupGrantSettings
	ManagedBy *Resource `json:"managed_by"`
}

// PutGroupGrant creates or replaces one.
func (c *Client) PutGroupGrant(ctx context.Context, name string, settings GroupGrantSettings) (GroupGrant, error) {
	return put[GroupGrant](ctx, c.transport, path("group-grants", name), settings)
}

// GroupGrants lists those of the project.
func (c *Client) GroupGrants(ctx context.Context) iter.Seq2[GroupGrant, error] {
	return list[GroupGrant](ctx, c, "group-grants", noQuery{})
}

// DeleteGroupGrant revokes one.
func (c *Client) DeleteGroupGrant(ctx context.Context, name string) error {
	return remove(ctx, c.transport, path("group-grants", name))
}
