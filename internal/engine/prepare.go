package engine

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/warren/warren/internal/amqp10"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/superstream"
)

// A pipeline with a journal sends in two steps. Prepare does all that can refuse a message or
// that needs the handler's context. Any owner can then send the result, with SendPrepared.

// Prepared is a message that has been through the middleware, and is checked and encoded.
type Prepared struct {
	Key     string
	Keyed   bool
	Filter  string
	Encoded []byte
}

// Observer tells a message's middleware of its result. It does not block.
type Observer func(Result)

// Prepare encodes msg into m, whose buffer it reuses. It checks that a routing, unless that is
// nil, has a place for the message. The observer is nil if no middleware wants the result.
func (p *Producer) Prepare(ctx context.Context, msg *superstream.Message, routing partition.Strategy, m *Prepared) (Observer, error) {
	if len(p.cfg.Middleware) == 0 {
		return nil, p.prepare(ctx, msg, routing, m)
	}
	changed := *msg
	observer, err := p.applyMiddleware(ctx, &changed)
	if err == nil {
		err = p.prepare(ctx, &changed, routing, m)
	}
	if err == nil {
		err = p.awaitCallbacks(ctx)
	}
	if err != nil {
		p.Abandon(observer, err, false)
		return nil, err
	}
	return observer, nil
}

// Abandon tells an observer, unless it is nil, that this process will not send its message.
func (p *Producer) Abandon(observer Observer, cause error, maybeStored bool) {
	if observer != nil {
		observer(Result{Err: p.sendErrors.wrap(failure{MaybeStored: maybeStored, Err: cause})})
	}
}

// everyPartition is a layout that routes over all partitions that have been found.
type everyPartition struct{ *layout }

func (t everyPartition) Partitions() []string { return t.names[:len(t.names):len(t.names)] }

func (p *Producer) prepare(ctx context.Context, msg *superstream.Message, routing partition.Strategy, m *Prepared) (err error) {
	if err := p.check(msg); err != nil {
		return err
	}
	t, copies := p.layout.Load(), 1
	if routing != nil {
		indexes, err := routeBy(ctx, routing, msg, everyPartition{t}, len(t.lanes))
		if errors.Is(err, partition.ErrUnroutable) && p.Refresh(ctx, false) == nil && len(p.layout.Load().lanes) > len(t.lanes) {
			return p.prepare(ctx, msg, routing, m)
		}
		if err != nil {
			return err
		}
		copies = len(indexes)
	}
	var out outgoing
	p.describe(&out, msg)
	if msg.Properties != nil && out.size <= p.frameMax {
		if m.Encoded, err = p.encode(m.Encoded[:0], &out, msg.Properties); err != nil {
			return err
		}
		out.size = len(m.Encoded)
	}
	if !t.plain {
		out.size += barrierRoom(len(t.lanes))
	}
	if err := p.checkSize(&out, copies); err != nil {
		return err
	}
	if msg.Properties == nil {
		m.Encoded = out.labels.AppendPlain(m.Encoded[:0], msg.Body)
	}
	m.Key, m.Keyed, m.Filter = msg.Key, msg.Keyed(), msg.FilterValue
	return nil
}

// barrierRoom is what a barrier can add to a message, if a stream of so many partitions grows fourfold.
func barrierRoom(partitions int) int { return 64 + 4*partitions*7 }

// SendPrepared is Send for a prepared message, of which it keeps nothing, not even the key's
// string. The observer may be nil.
func (p *Producer) SendPrepared(ctx context.Context, m *Prepared, sequence uint64, observer Observer) error {
	msg := superstream.Message{Key: m.Key, HasKey: m.Keyed, FilterValue: m.Filter, Sequence: sequence}
	if !p.hashes { // The routing may look at any of it, and keep the key.
		msg.Key = strings.Clone(msg.Key)
		if err := p.decode(&msg, m.Encoded); err != nil {
			return err
		}
	}
	return p.accept(ctx, &msg, p.observed(outcome{}, observer), sending{wait: true, encoded: m.Encoded})
}

// decode gives msg the body and the properties of its encoding.
func (p *Producer) decode(msg *superstream.Message, encoded []byte) error {
	properties, err := amqp10.Decode(encoded)
	if err == nil {
		msg.Body, err = amqp10.Body(encoded)
	}
	if err != nil {
		return fmt.Errorf("%w: %w", ErrInvalidMessage, err)
	}
	if msg.Keyed() && !p.cfg.OmitKey {
		delete(properties.Annotations, amqp10.KeyAnnotation)
	}
	msg.Properties = (*superstream.Properties)(properties)
	return nil
}

// FrameMax waits until the stream has been found, and gives the largest frame that its broker takes.
func (p *Producer) FrameMax(ctx context.Context) (int, error) {
	if t := p.layout.Load(); t.count == 0 {
		if err := t.awaitNext(ctx, true); err != nil {
			return 0, err
		}
	}
	return p.frameMax, nil
}
