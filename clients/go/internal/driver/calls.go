package driver

import (
	"context"
	"time"

	keylane "keylane.dev/keylane.git/clients/go"
)

func call(ctx context.Context, client *keylane.Client, c command) outcome {
	switch options := c.Options; c.Do {
	case "publish_batch":
		messages, given := each(c.Args[1], outgoing), member[members](options, "checkpoint")
		if given == nil {
			return one(client.PublishBatch(ctx, c.arg(0), messages))
		}
		advance := keylane.Advance{Name: read[string](given["name"]), After: given["after"], Value: given["value"]}
		return one(client.PublishAfter(ctx, c.arg(0), advance, messages))
	case "search":
		query := read[keylane.SearchQuery](options)
		query.Text = c.arg(0)
		return all(client.Search(ctx, query))
	case "flush":
		return none(client.Flush(ctx))
	case "checkpoint":
		return one(client.Checkpoint(ctx, c.arg(0), c.arg(1)))
	case "checkpoints":
		return all(client.Checkpoints(ctx, c.arg(0)))
	case "delete_checkpoint":
		return none(client.DeleteCheckpoint(ctx, c.arg(0), c.arg(1)))
	case "browse":
		return all(client.Browse(ctx, c.arg(0), read[keylane.BrowseQuery](options)))
	case "scheduled":
		return all(client.Scheduled(ctx, c.arg(0), read[keylane.Keys](options)))
	case "cancel_scheduled":
		return none(client.CancelScheduled(ctx, c.arg(0), c.arg(1)))
	case "cancel_timer":
		return none(client.CancelTimer(ctx, c.arg(0), member[string](options, "key"), c.arg(1)))
	case "trace":
		return one(client.Trace(ctx, c.arg(0)))
	case "erase":
		return one(client.Erase(ctx, c.arg(0), read[keylane.Erase](options)))
	case "erasures":
		return all(client.Erasures(ctx, c.arg(0)))
	case "receive":
		return one(client.Receive(ctx, c.arg(0), receive(options)))
	case "ack":
		return one(client.Ack(ctx, c.arg(0), read[[]string](c.Args[1])))
	case "nack":
		return one(client.Nack(ctx, c.arg(0), read[[]string](c.Args[1]), read[keylane.Nack](options)))
	case "extend":
		return one(client.Extend(ctx, c.arg(0), read[[]string](c.Args[1]), member[time.Duration](options, "lease")))
	case "steps":
		return one(client.Steps(ctx, c.arg(0), each(c.Args[1], step)))
	case "state":
		return one(client.State(ctx, c.arg(0), member[string](options, "key")))
	case "stats":
		return one(client.Stats(ctx, c.arg(0)))
	case "diagnosis":
		return one(client.Diagnosis(ctx, c.arg(0)))
	case "lanes":
		return all(client.Lanes(ctx, c.arg(0), read[keylane.LanesQuery](options)))
	case "consumers":
		return all(client.Consumers(ctx, c.arg(0)))
	case "pauses":
		return all(client.Pauses(ctx, c.arg(0)))
	case "forwarding":
		return all(client.Forwarding(ctx, c.arg(0)))
	case "dead_letters":
		return all(client.DeadLetters(ctx, c.arg(0), read[keylane.LettersQuery](options)))
	case "dead_letter_groups":
		return all(client.DeadLetterGroups(ctx, c.arg(0)))
	case "redrive":
		return one(client.Redrive(ctx, c.arg(0), letters(options)))
	case "discard":
		return one(client.Discard(ctx, c.arg(0), letters(options)))
	case "pause":
		return one(client.Pause(ctx, c.arg(0), read[keylane.Pause](options)))
	case "resume":
		return one(client.Resume(ctx, c.arg(0), read[keylane.Keys](options)))
	case "unblock":
		return one(client.Unblock(ctx, c.arg(0), unblock(options)))
	case "interrupt":
		return one(client.Interrupt(ctx, c.arg(0), member[string](options, "key")))
	case "skip":
		return one(client.Skip(ctx, c.arg(0), c.arg(1)))
	case "seek":
		return one(client.Seek(ctx, c.arg(0), read[keylane.Seek](options)))
	case "discard_forwarding":
		return one(client.DiscardForwarding(ctx, c.arg(0), member[string](options, "stream")))
	case "operations":
		return all(client.Operations(ctx, read[keylane.OperationsQuery](options)))
	case "operation":
		return one(client.Operation(ctx, c.arg(0)))
	case "cancel_operation":
		return one(client.CancelOperation(ctx, c.arg(0)))
	case "put_stream":
		return one(client.PutStream(ctx, c.arg(0), read[keylane.StreamSettings](options)))
	case "stream":
		return one(client.Stream(ctx, c.arg(0)))
	case "streams":
		return all(client.Streams(ctx))
	case "delete_stream":
		return none(client.DeleteStream(ctx, c.arg(0)))
	case "put_subscription":
		return one(client.PutSubscription(ctx, c.arg(0), read[keylane.SubscriptionSettings](options)))
	case "subscription":
		return one(client.Subscription(ctx, c.arg(0)))
	case "subscriptions":
		return all(client.Subscriptions(ctx))
	case "delete_subscription":
		return none(client.DeleteSubscription(ctx, c.arg(0)))
	case "create_api_key":
		settings := read[keylane.APIKeySettings](options)
		settings.Name = c.arg(0)
		return one(client.CreateAPIKey(ctx, settings))
	case "api_keys":
		return all(client.APIKeys(ctx))
	case "delete_api_key":
		return none(client.DeleteAPIKey(ctx, c.arg(0)))
	case "create_project":
		return one(client.CreateProject(ctx, c.arg(0)))
	case "projects":
		return all(client.Projects(ctx))
	case "delete_project":
		return none(client.DeleteProject(ctx, c.arg(0)))
	case "quotas":
		return one(client.Quotas(ctx))
	case "project_quotas":
		return one(client.ProjectQuotas(ctx, c.arg(0)))
	case "put_project_quotas":
		return one(client.PutProjectQuotas(ctx, c.arg(0), read[keylane.Quotas](options)))
	case "delete_project_quotas":
		return none(client.DeleteProjectQuotas(ctx, c.arg(0)))
	}
	panic("there is no method " + c.Do)
}
