package keylane

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"
)

const (
	// lastCalls is how long past its limit a stop waits for the broker to take the last acks and releases.
	lastCalls = 2 * time.Second
	// A call's first try gets this share of a lease, which leaves time for another on a new connection.
	hurriesPerLease = 6
	shortestHurry   = 250 * time.Millisecond
)

var errStopRanOut = errors.New("keylane: the consumer's stop has run out of time")

// A consumer has a slot for each handler. A slot is free, promised to a receive, or taken by a lease until that is
// settled, so nothing is leased that cannot start at once.
//
// Its poll fills free slots, and each lease then has a goroutine that works it. Most end in the exchange, which acks
// them in a receive that fills their slots again. Meanwhile the keeper extends them.
type consumer struct {
	consumeConfig
	client Client
	log    *slog.Logger

	// These end one after the other in a stop: taking messages, waiting for handlers, and calling the broker.
	taking, handling, calling context.Context
	stopTaking                context.CancelFunc
	refusal                   atomic.Pointer[Error]
	// stream is the one that the subscription reads, once that has been asked.
	stream atomic.Pointer[string]

	free      chan struct{}
	handled   chan plan
	keeper    keeper
	unsettled sync.WaitGroup
}

func runConsumer(ctx context.Context, client Client, config consumeConfig) error {
	c := &consumer{consumeConfig: config, client: client, log: client.logger.With("subscription", config.subscription)}
	c.free, c.handled = make(chan struct{}, c.concurrency), make(chan plan, c.concurrency)
	c.taking, c.stopTaking = context.WithCancel(ctx)
	defer c.stopTaking()
	calling, stopCalling := context.WithCancel(context.WithoutCancel(ctx))
	defer stopCalling()
	handling, stopHandling := context.WithCancelCause(calling)
	defer stopHandling(nil)
	c.calling, c.handling = calling, handling

	if c.lease == 0 {
		settings, err := c.readSettings(c.taking)
		if err != nil {
			return c.ending()
		}
		c.lease = settings.Lease
	}
	hurried := *client.transport
	hurried.hurry = min(max(c.lease/hurriesPerLease, shortestHurry), longestHurry)
	c.client.transport = &hurried

	var background sync.WaitGroup
	goIn(&background, c.exchange)
	goIn(&background, c.keepLeases)
	if c.stopTimeout != nil {
		goIn(&background, func() { c.limitStop(stopHandling, stopCalling) })
	}
	c.freeSlots(c.concurrency)
	c.poll()
	c.unsettled.Wait()
	close(c.handled)
	stopCalling()
	background.Wait()
	return c.ending()
}

func (c *consumer) limitStop(stopHandling context.CancelCauseFunc, stopCalling context.CancelFunc) {
	<-c.taking.Done()
	if sleep(c.calling, *c.stopTimeout) {
		stopHandling(errStopRanOut)
	}
	if sleep(c.calling, lastCalls) {
		c.log.Warn("keylane: the stop gave up on the broker, so leases may run out")
		stopCalling()
	}
}

func (c *consumer) isStopping() bool {
	return c.taking.Err() != nil
}

// stopIfRefused is for the calls that a consumer cannot do without.
func (c *consumer) stopIfRefused(err error) {
	if failure := asError(err); failure.isFinal() {
		c.refusal.CompareAndSwap(nil, failure)
		c.stopTaking()
	}
}

func (c *consumer) ending() error {
	if refusal := c.refusal.Load(); refusal != nil {
		return refusal
	}
	return nil
}

func (c *consumer) freeSlots(count int) {
	for range count {
		c.free <- struct{}{}
	}
}

// start takes over the slots that a receive was promised, whether or not it filled them.
func (c *consumer) start(deliveries []Delivery, slots int) {
	leases := leasesIn(deliveries, c.client.encoder)
	// A broker leases no more than it is asked for.
	leases = leases[:min(len(leases), slots)]
	if c.isStopping() && len(leases) > 0 {
		var receipts []string
		for _, l := range leases {
			receipts = append(receipts, l.receipt())
		}
		c.nack(receipts, Nack{Action: NackRelease})
		leases = nil
	}
	for _, l := range leases {
		ctx, lose := context.WithCancelCause(c.handling)
		c.unsettled.Add(1)
		c.keeper.hold(l, c.lease, lose)
		go c.work(ctx, l)
	}
	c.freeSlots(slots - len(leases))
}

func (c *consumer) work(ctx context.Context, l *lease) {
	if c.timeout > 0 || c.stopTimeout != nil {
		c.conclude(ctx, l, c.await(ctx, l))
		return
	}
	// Nothing can give up on the handler, so it needs no second goroutine to watch it.
	l.handle(ctx, c.subscription, c.handler, c.log, func(v *verdict) { c.conclude(ctx, l, v) })
}

// conclude has a lease settled, once its handler has ended or been given up on.
func (c *consumer) conclude(ctx context.Context, l *lease, v *verdict) {
	var unread error
	p := l.end(v, func(stream string) bool {
		if c.stream.Load() == nil && unread == nil {
			_, unread = c.readSettings(c.calling)
		}
		return unread == nil && *c.stream.Load() == stream
	})
	switch {
	case unread != nil:
		p.steps, p.verdict = nil, releaseAt(0)
	case p.verdict != nil && p.verdict.isPlainRetry() && context.Cause(ctx) == ErrLeaseLost:
		// The handler was told to stop, so the message is not to blame.
		p.verdict = releaseAt(p.verdict.index)
	case p.verdict == nil && fitting(p.steps) == len(p.steps):
		c.handled <- p
		return
	}
	c.settleAlone(p)
}

// await gives the handler's verdict, or the consumer's own if the handler runs out of time.
func (c *consumer) await(ctx context.Context, l *lease) *verdict {
	var overdue <-chan time.Time
	deadline := time.Now().Add(c.timeout)
	if c.timeout > 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithDeadline(ctx, deadline)
		defer cancel()
		// The context cannot tell, if a lost lease has ended it before.
		overdue = time.After(c.timeout)
	}
	ended := make(chan *verdict, 1)
	go l.handle(ctx, c.subscription, c.handler, c.log, func(v *verdict) { ended <- v })

	var v *verdict
	select {
	case v = <-ended:
	case <-overdue:
	case <-c.handling.Done():
	}
	// Also if it has ended, which may be only because its context has.
	switch {
	case c.handling.Err() != nil:
		c.log.Warn("keylane: the stop gave up on a handler")
		return releaseAt(0)
	case c.timeout > 0 && !time.Now().Before(deadline):
		// So that the handler sees its deadline, and not the cancel that follows.
		<-ctx.Done()
		return retryAt(0, fmt.Sprintf("the handler did not end within %v", c.timeout))
	}
	return v
}

// forget is the end of a lease, though not of its slot.
func (c *consumer) forget(l *lease) {
	c.keeper.drop(l)
	c.unsettled.Done()
}

func goIn(group *sync.WaitGroup, work func()) {
	group.Add(1)
	go func() {
		defer group.Done()
		work()
	}()
}
