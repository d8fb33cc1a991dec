package shovel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/internal/amqpconn"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/queue"
)

// A queueDestination publishes over AMQP 0-9-1. Its publisher reconnects by itself
// but never resends, so a message that is refused or cut off is held here, still
// unacknowledged at its source, and sent again.
type queueDestination struct {
	*session
	def       Definition
	stamp     *stamp
	publisher *queue.Publisher

	// gate is held by whoever sends, and guards sequence. The resend loop keeps it
	// from a failure of the publisher until it has resent what that cut off, so that
	// nothing newer overtakes.
	gate     chan struct{}
	sequence uint64

	trouble chan struct{} // wakes the resend loop
	ended   chan struct{} // closed when that has ended

	mu        sync.Mutex
	held      []*outgoing
	refused   map[route]error // why messages for each route are held
	cutOff    error           // why all messages are
	down      bool            // the publisher is recovering
	interrupt func()          // ends the latest send, which may be waiting for that
	stopping  bool            // nothing more is held
}

// A route is where a message is published.
type route struct{ exchange, key string }

func (o *outgoing) route() route { return route{o.message.Exchange, o.message.RoutingKey} }

type outgoing struct {
	ctx      context.Context // the handler's values, so that a resend joins its trace
	sequence uint64
	message  queue.Message
	done     func(outcome)
}

func (sh *Shovel) openQueue(ctx context.Context, s *session) (_ destination, err error) {
	d := &queueDestination{
		session: s, def: sh.def, stamp: newStamp(sh.def, s.track), refused: map[route]error{}, interrupt: func() {},
		gate: make(chan struct{}, 1), trouble: make(chan struct{}, 1), ended: make(chan struct{}),
	}
	d.publisher, err = queue.NewPublisher(ctx, d.config(sh.connection(sh.def.DestURI, "destination")))
	if err != nil {
		return nil, fmt.Errorf("destination: %w", err)
	}
	go d.resendLoop(ctx)
	return d, nil
}

func (d *queueDestination) config(conn queue.Connection) queue.PublisherConfig {
	cfg := queue.PublisherConfig{
		Connection: conn, Transient: true, NoTimestamp: true, ConfirmTimeout: -1,
		MaxInFlight: cmp.Or(d.def.SrcPrefetchCount, defaultPrefetch),
	}
	if name := d.def.DestExchange; name != nil && *name != "" {
		cfg.Declare = queue.Topology{Mode: queue.DeclarePassive, Exchanges: []queue.Exchange{{Name: *name}}}
	} else if d.def.DestQueue != "" {
		cfg.Declare = declaration(d.def.DestQueue, d.def.DestQueueArgs, d.def.DestPredeclared)
	}
	call(d.opts.Publisher, &cfg)
	cfg.Mandatory, cfg.Confirm = true, queue.ConfirmSync
	if d.mode != OnConfirm {
		cfg.Mandatory, cfg.Confirm = false, queue.ConfirmOff
	}
	// Without a delay, the first failure ends the session long before the next attempt.
	c, user := &cfg.Connection, cfg.Connection.Hooks
	c.NoRecovery, c.NoRedeclare, c.RecoveryInterval = false, false, cmp.Or(d.def.reconnectDelay(), time.Hour)
	c.Hooks.Connected = d.onConnected(user.Connected, func(s *Status, url string) { s.DestURI = url })
	c.Hooks.Retrying = func(err error) {
		d.lost(err)
		call(user.Retrying, err)
	}
	c.Hooks.Recovered = func() {
		d.change(func() { d.down = false })
		d.track.enter(Running, nil)
		if user.Recovered != nil {
			user.Recovered()
		}
	}
	c.Hooks.Blocked = func(blocked bool, reason string) {
		if blocked {
			d.track.note(fmt.Errorf("destination: %w (%s)", queue.ErrBlocked, reason))
		}
		if user.Blocked != nil {
			user.Blocked(blocked, reason)
		}
	}
	return cfg
}

// change updates what the resend loop acts on.
func (d *queueDestination) change(f func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	f()
	amqpconn.Signal(d.trouble)
}

// lost is told of each failure of the publisher, after the results of the messages
// that it cut off and before the next attempt.
func (d *queueDestination) lost(err error) {
	if errors.Is(err, amqpconn.ErrRenewal) { // The connection is still there.
		return
	}
	failure := fmt.Errorf("destination: %w", err)
	if errors.Is(err, queue.ErrConflict) {
		// The broker objects to a message itself, such as to its size or user id.
		// Each further try would only repeat the messages around it.
		failure = finalError{failure}
	}
	if _, final := d.judge(failure); final != nil {
		d.end(final)
	}
	d.change(func() {
		d.cutOff, d.down = cmp.Or(d.cutOff, err), true
		d.interrupt()
	})
}

func (d *queueDestination) send(ctx context.Context, p parcel, done func(outcome)) (err error) {
	o := &outgoing{ctx: context.WithoutCancel(ctx), done: done}
	if p.queue != nil {
		o.message = p.queue.Message
	} else {
		o.message, err = toQueue(p.stream)
	}
	if err != nil {
		return &queue.BadMessageError{Err: err}
	}
	if d.def.DestQueue != "" {
		o.message.Exchange, o.message.RoutingKey = "", d.def.DestQueue
	} else {
		set(&o.message.Exchange, d.def.DestExchange)
		set(&o.message.RoutingKey, d.def.DestExchangeKey)
	}
	d.stamp.apply(&o.message)

	if !amqpconn.Take(ctx, d.gate) {
		return context.Cause(ctx)
	}
	defer func() { <-d.gate }()
	if d.abandoned.Load() {
		return errSessionEnded
	}
	d.sequence++
	o.sequence = d.sequence
	return d.transmit(ctx, o)
}

// transmit needs the gate. Unless it returns an error, o is sent or held.
func (d *queueDestination) transmit(ctx context.Context, o *outgoing) error {
	sending, interrupt := context.WithCancel(ctx)
	defer interrupt()
	d.mu.Lock()
	d.interrupt = interrupt
	err := cmp.Or(d.cutOff, d.refused[o.route()]) // It must not overtake what is held.
	d.mu.Unlock()
	if err == nil {
		err = d.publisher.SendAsync(sending, o.message, func(err error) {
			if err == nil {
				o.done(moved)
			} else {
				d.hold(o, err)
			}
		})
	}
	if err == nil || badMessage(err) || ctx.Err() != nil {
		return err
	}
	d.hold(o, err)
	return nil
}

func (d *queueDestination) hold(o *outgoing, err error) {
	d.change(func() {
		if d.stopping {
			o.done(abandoned)
			return
		}
		if errors.Is(err, queue.ErrNacked) || errors.Is(err, queue.ErrUnroutable) {
			d.track.note(fmt.Errorf("destination: %w", err))
			if len(d.held) == 0 {
				d.track.log.Warn("holding refused messages", "error", err)
			}
		}
		d.held, d.refused[o.route()] = append(d.held, o), err
		d.track.held.Add(1)
	})
}

func (d *queueDestination) state() (down bool, cutOff error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.down, d.cutOff
}

// takeHeld returns the held messages in their first order, and why they were cut
// off, if they were.
func (d *queueDestination) takeHeld(stop bool) (held []*outgoing, cutOff error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	held, cutOff, d.held, d.stopping = d.held, d.cutOff, nil, stop
	clear(d.refused)
	if !d.down {
		d.cutOff = nil
	}
	d.track.held.Add(-int64(len(held)))
	slices.SortFunc(held, func(a, b *outgoing) int { return cmp.Compare(a.sequence, b.sequence) })
	return held, cutOff
}

// resendLoop sends again what is held: after a recovery at once, and otherwise
// after a pause. When the session ends, it gives up what is held.
func (d *queueDestination) resendLoop(ctx context.Context) {
	defer close(d.ended)
	var due <-chan time.Time
	pauses, resent := retry.Backoff{First: 100 * time.Millisecond, Max: 5 * time.Second}, time.Time{}
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-due:
		case <-d.trouble:
			if _, cutOff := d.state(); cutOff == nil {
				if due == nil {
					if time.Since(resent) > time.Second {
						pauses.Reset()
					}
					due = time.After(pauses.Next())
				}
				continue
			}
		}
		d.resend(ctx)
		due, resent = nil, time.Now()
	}
	held, _ := d.takeHeld(true)
	for _, o := range held {
		o.done(abandoned)
	}
}

func (d *queueDestination) resend(ctx context.Context) {
	if !amqpconn.Take(ctx, d.gate) {
		return
	}
	defer func() { <-d.gate }()
	for down, _ := d.state(); down && ctx.Err() == nil; down, _ = d.state() {
		select {
		case <-d.trouble:
		case <-ctx.Done():
		}
	}
	held, cutOff := d.takeHeld(false)
	err := context.Cause(ctx)
	for _, o := range held {
		if err == nil {
			err = d.transmit(resendContext{ctx, o.ctx}, o)
		}
		if err != nil {
			d.end(err)
			o.done(abandoned)
		} else if refusal(cutOff) {
			// One of these closes the channel. Unless those before it are confirmed
			// by then, every attempt stores them once more.
			_ = d.publisher.Flush(ctx) // Each failure goes to hold.
		}
	}
}

// A resendContext has a handler's values, and ends with the session: a held
// message is sent even if the subscription that it came from is gone.
type resendContext struct {
	context.Context
	values context.Context
}

func (c resendContext) Value(key any) any {
	if v := c.values.Value(key); v != nil {
		return v
	}
	return c.Context.Value(key)
}

func (d *queueDestination) close(ctx context.Context) error {
	<-d.ended
	return d.publisher.Close(ctx)
}
