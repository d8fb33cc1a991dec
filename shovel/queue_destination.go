package shovel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/queue"
)

// The pause before refused messages are sent again doubles between these.
const minResendPause, maxResendPause = 100 * time.Millisecond, 5 * time.Second

// A queueDestination publishes over AMQP 0-9-1. A message that is refused or cut
// off is held, still unacknowledged at its source, and sent again.
type queueDestination struct {
	*session
	def   Definition
	stamp *stamp
	cfg   queue.PublisherConfig

	// gate guards publisher and sequence. The repair loop keeps it from the moment
	// that it sees a broken publisher until it has resent what that one dropped, so
	// that nothing newer overtakes.
	gate      chan struct{}
	publisher *queue.Publisher // nil after a reconnect was given up
	sequence  uint64

	trouble  chan struct{}
	repaired chan struct{} // closed when the repair loop has ended

	mu       sync.Mutex
	held     []*outgoing
	refused  map[route]error // why messages for each route are held
	broken   error           // why the publisher must be replaced
	stopping bool            // nothing more is held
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

func (sh *Shovel) openQueue(ctx context.Context, s *session) (destination, error) {
	d := &queueDestination{
		session: s, def: sh.def, refused: map[route]error{}, stamp: newStamp(sh.def, s.track),
		gate: make(chan struct{}, 1), trouble: make(chan struct{}, 1), repaired: make(chan struct{}),
	}
	d.configure(sh.connection(sh.def.DestURI, "destination"))
	var err error
	if d.publisher, err = queue.NewPublisher(ctx, d.cfg); err != nil {
		return nil, fmt.Errorf("destination: %w", err)
	}
	go d.repair(ctx)
	return d, nil
}

func (d *queueDestination) configure(conn queue.Connection) {
	d.cfg = queue.PublisherConfig{
		Connection: conn, Transient: true, NoTimestamp: true, ConfirmTimeout: -1,
		MaxInFlight: cmp.Or(d.def.SrcPrefetchCount, defaultPrefetch),
	}
	if name := d.def.DestExchange; name != nil && *name != "" {
		d.cfg.Declare = queue.Topology{Mode: queue.DeclarePassive, Exchanges: []queue.Exchange{{Name: *name}}}
	} else if d.def.DestQueue != "" {
		d.cfg.Declare = declaration(d.def.DestQueue, d.def.DestQueueArgs, d.def.DestPredeclared)
	}
	if adjust := d.opts.Publisher; adjust != nil {
		adjust(&d.cfg)
	}
	d.cfg.Connection.NoRecovery, d.cfg.Mandatory, d.cfg.Confirm = true, true, queue.ConfirmSync
	if d.mode != OnConfirm {
		d.cfg.Mandatory, d.cfg.Confirm = false, queue.ConfirmOff
	}
	user, hooks := d.cfg.Connection.Hooks, &d.cfg.Connection.Hooks
	hooks.Connected = d.onConnected(user.Connected, func(s *Status, url string) { s.DestURI = url })
	hooks.Disconnected = func(url string, err error) {
		d.markBroken(fmt.Errorf("lost %s: %w", url, err))
		if user.Disconnected != nil {
			user.Disconnected(url, err)
		}
	}
	hooks.Blocked = func(blocked bool, reason string) {
		if blocked {
			d.track.note(fmt.Errorf("destination: %w (%s)", queue.ErrBlocked, reason))
		}
		if user.Blocked != nil {
			user.Blocked(blocked, reason)
		}
	}
}

func (d *queueDestination) send(ctx context.Context, p parcel, done func(outcome)) (err error) {
	o := &outgoing{ctx: context.WithoutCancel(ctx), done: done}
	if p.queue != nil {
		o.message = p.queue.Message
	} else if o.message, err = toQueue(p.stream); err != nil {
		return &queue.BadMessageError{Err: err}
	}
	if d.def.DestQueue != "" {
		o.message.Exchange, o.message.RoutingKey = "", d.def.DestQueue
	} else {
		set(&o.message.Exchange, d.def.DestExchange)
		set(&o.message.RoutingKey, d.def.DestExchangeKey)
	}
	d.stamp.apply(&o.message)

	if !d.lock(ctx) {
		return context.Cause(ctx)
	}
	defer d.unlock()
	if d.publisher == nil {
		return errSessionEnded
	}
	d.sequence++
	o.sequence = d.sequence
	return d.transmit(ctx, o)
}

func (d *queueDestination) lock(ctx context.Context) bool {
	select {
	case d.gate <- struct{}{}:
		return true
	default:
	}
	select {
	case d.gate <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

func (d *queueDestination) unlock() { <-d.gate }

// transmit needs the gate. Unless it returns an error, o is sent or held.
func (d *queueDestination) transmit(ctx context.Context, o *outgoing) error {
	d.mu.Lock()
	behind := d.refused[o.route()]
	d.mu.Unlock()
	if behind != nil { // It must not overtake those.
		d.hold(o, behind)
		return nil
	}
	err := d.publisher.PublishAsync(ctx, o.message, func(err error) {
		if err == nil {
			o.done(moved)
		} else {
			d.hold(o, err)
		}
	})
	if err == nil || badMessage(err) || ctx.Err() != nil {
		return err
	}
	d.hold(o, err)
	return nil
}

func (d *queueDestination) hold(o *outgoing, err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.stopping {
		o.done(abandoned)
		return
	}
	if !errors.Is(err, queue.ErrNacked) && !errors.Is(err, queue.ErrUnroutable) {
		d.broken = cmp.Or(d.broken, err)
	} else if d.track.note(fmt.Errorf("destination: %w", err)); len(d.held) == 0 {
		d.track.log.Warn("holding refused messages", "error", err)
	}
	d.held, d.refused[o.route()] = append(d.held, o), err
	d.track.held.Add(1)
	signal(d.trouble)
}

func (d *queueDestination) markBroken(err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.broken = cmp.Or(d.broken, err)
	signal(d.trouble)
}

func (d *queueDestination) breakage() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.broken
}

// takeHeld returns the held messages in their first order.
func (d *queueDestination) takeHeld(stop bool) []*outgoing {
	d.mu.Lock()
	defer d.mu.Unlock()
	held := d.held
	d.held, d.stopping = nil, stop
	clear(d.refused)
	d.track.held.Add(-int64(len(held)))
	slices.SortFunc(held, func(a, b *outgoing) int { return cmp.Compare(a.sequence, b.sequence) })
	return held
}

// repair replaces a broken publisher and resends what is held, until the session
// ends; then it gives up what is held.
func (d *queueDestination) repair(ctx context.Context) {
	defer close(d.repaired)
	defer func() {
		for _, o := range d.takeHeld(true) {
			o.done(abandoned)
		}
	}()
	var due <-chan time.Time
	pause, resent := minResendPause, time.Time{}
	for {
		select {
		case <-ctx.Done():
			return
		case <-due:
		case <-d.trouble:
			if d.breakage() == nil {
				if due == nil {
					if pause = min(2*pause, maxResendPause); time.Since(resent) > time.Second {
						pause = minResendPause
					}
					due = time.After(pause)
				}
				continue
			}
		}
		if err := d.resend(ctx); err != nil {
			d.end(err)
			return
		}
		due, resent = nil, time.Now()
	}
}

func (d *queueDestination) resend(ctx context.Context) (err error) {
	if !d.lock(ctx) {
		return ctx.Err()
	}
	defer d.unlock()
	broken := d.breakage()
	if broken != nil {
		if err := d.reconnect(ctx, broken); err != nil {
			return err
		}
	}
	for _, o := range d.takeHeld(false) {
		if err == nil {
			err = d.transmit(resendContext{ctx, o.ctx}, o)
		}
		if err != nil {
			d.end(err)
			o.done(abandoned)
		} else if refusal(broken) && d.breakage() == nil {
			// One of these closes the channel. Unless those before it are confirmed
			// by then, every attempt stores them once more.
			_ = d.publisher.Flush(ctx) // Each failure goes to hold.
		}
	}
	return err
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

func (d *queueDestination) reconnect(ctx context.Context, failure error) error {
	closing, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	_ = d.publisher.Close(closing) // Each failure goes to hold.
	d.publisher = nil
	d.mu.Lock()
	d.broken = nil
	d.mu.Unlock()
	if errors.Is(failure, queue.ErrConflict) {
		// The broker objects to a message itself, such as to its size or user id.
		// Each further try would only repeat the messages around it.
		return finalError{fmt.Errorf("destination: %w", failure)}
	}
	for failure != nil {
		if err := d.retry(ctx, fmt.Errorf("destination: %w", failure)); err != nil {
			return err
		}
		d.publisher, failure = queue.NewPublisher(ctx, d.cfg)
	}
	d.track.enter(Running, nil)
	return nil
}

func (d *queueDestination) close(ctx context.Context) error {
	<-d.repaired
	if d.publisher == nil {
		return nil
	}
	return d.publisher.Close(ctx)
}
