package keylane

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"runtime/debug"
	"slices"
)

// A lease is one key's messages, leased together.
type lease struct {
	key string
	// receipts has one for each message. The last acks, extends or releases them all.
	receipts []string
	messages []*Message
	effects  *effects
}

// leasesIn splits a reply, in which the messages of a key are next to each other.
func leasesIn(deliveries []Delivery, encoder encoder) (leases []*lease) {
	var l *lease
	for _, delivery := range deliveries {
		if l == nil || l.key != delivery.Key {
			l = &lease{key: delivery.Key, effects: &effects{encoder: encoder, stateBefore: delivery.LeasedState}}
			leases = append(leases, l)
		}
		l.messages = append(l.messages, &Message{Delivery: delivery, effects: l.effects, index: len(l.messages)})
		l.receipts = append(l.receipts, delivery.Receipt)
		l.effects.byMessage = append(l.effects.byMessage, recorded{})
	}
	return leases
}

func (l *lease) receipt() string {
	return l.receipts[len(l.receipts)-1]
}

// handle runs the handler between its hooks, and reports exactly once, however it ends.
func (l *lease) handle(
	ctx context.Context, subscription string, handler BatchHandler, log *slog.Logger, report func(*verdict),
) {
	var ending *verdict
	done := func(error) {}
	// This is what remains if the handler calls runtime.Goexit.
	err := errors.New("the handler's goroutine exited")
	hasReturned := false
	defer func() {
		if panicked := recover(); panicked != nil {
			err = fmt.Errorf("the handler panicked: %v\n%s", panicked, debug.Stack())
			log.Error("keylane: an attempt fails", "reason", err)
		}
		if !hasReturned {
			ending = verdictOf(err)
		}
		done(err)
		report(ending)
	}()
	ctx, done = l.effects.encoder.hooks.beginHandle(ctx, subscription, l.messages)
	err = handler(ctx, l.messages)
	// Here, since the methods of an error can panic too.
	ending, hasReturned = verdictOf(err), true
}

// A plan is what a lease still needs of the broker, once its handler has ended.
type plan struct {
	*lease
	// steps settle the messages that were handled. There are none if those have no effects.
	steps []placedStep
	// verdict is nil if every message was handled.
	verdict *verdict
}

type placedStep struct {
	Step
	index, bytes int
}

// end closes the lease to further effects. isRead is as for [recorded.step].
func (l *lease) end(v *verdict, isRead func(stream string) bool) plan {
	handled := l.effects.close()
	if v != nil {
		if v.index < 0 || v.index >= len(handled) {
			v = retryAt(0, fmt.Sprintf("the handler failed at index %d of a batch of %d\n%s", v.index, len(handled), v.Error))
		}
		handled = handled[:v.index]
	}
	p := plan{lease: l, verdict: v}
	if !slices.ContainsFunc(handled, recorded.hasEffects) {
		return p
	}
	for i, r := range handled {
		// The last is acked by a step even if that is empty, so that it shares the fate of those before it.
		if r.hasEffects() || i == len(handled)-1 {
			step := r.step(l.receipts[i], l.key, isRead)
			// One that cannot be written is refused when it is sent.
			spelled, _ := marshal(step)
			p.steps = append(p.steps, placedStep{Step: step, index: i, bytes: len(spelled)})
		}
	}
	return p
}

// fitting says how many of the first steps can share a request.
func fitting(steps []placedStep) int {
	bytes := 0
	for i, step := range steps {
		if bytes += step.bytes; i == maxRequestItems || bytes > sharedRequestBytes {
			return i
		}
	}
	return len(steps)
}

func bareSteps(placed []placedStep) (steps []Step) {
	for _, step := range placed {
		steps = append(steps, step.Step)
	}
	return steps
}
