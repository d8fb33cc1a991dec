package consumer

import (
	"context"
	"slices"
	"unsafe"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer/internal/dispatch"
	"github.com/warren/warren/internal/inflate"
	"github.com/warren/warren/superstream"
)

// Handler handles one message. It is called for one message at a time in each
// partition, and for several partitions at once. An error or a panic goes to
// [Config.OnFailure].
//
// Its context has the values of Run's, but outlives it: it ends when the
// partition is lost, or when [Config.DrainTimeout] has run out.
type Handler func(ctx context.Context, d *superstream.Delivery) error

// BatchHandler is a [Handler] for a run of messages from one partition, in
// order; in [Consumer.RunSink], for such runs from several. A batch is never
// empty, and succeeds or fails as a whole.
type BatchHandler func(ctx context.Context, batch []superstream.Delivery) error

// DeferredHandler is a [Handler] that starts work on a message and says later, from
// any goroutine, how it went. Either it returns an error, or it returns nil and
// calls done once. done never blocks. An error from either goes to
// [Config.OnFailure]; a retry then comes after later messages have been started.
type DeferredHandler func(ctx context.Context, d *superstream.Delivery, done func(error)) error

// Middleware wraps every call of a handler, retries included. Around a
// [Handler] or a [DeferredHandler] it sees batches of one.
type Middleware func(next BatchHandler) BatchHandler

// Decode returns a handler that decodes each body for handle, after inflating one whose
// content encoding is gzip or deflate. A body that does not decode is a [BadMessage].
func Decode[T any](c codec.Codec[T], handle func(ctx context.Context, v T, d *superstream.Delivery) error) Handler {
	decode := inflate.Decoder(c)
	return func(ctx context.Context, d *superstream.Delivery) error {
		v, err := decode(d)
		if err != nil {
			return BadMessage(err)
		}
		return handle(ctx, v, d)
	}
}

// deferredCall carries a deferred handler's done through middleware, in the context.
type deferredCall struct {
	done    func(error)
	started bool
}

type deferredKey struct{}

// wrap puts middleware around a handler.
func wrap(h dispatch.Handler, middleware []Middleware) dispatch.Handler {
	if len(middleware) == 0 || h.Each == nil && h.Deferred == nil && h.Batch == nil { // A sink and a processor are wrapped where they are made.
		return h
	}
	inner, chain := h, BatchHandler(h.Batch)
	switch {
	case h.Each != nil:
		chain = func(ctx context.Context, one []superstream.Delivery) error { return inner.Each(ctx, &one[0]) }
		h.Each = func(ctx context.Context, d *superstream.Delivery) error { return chain(ctx, unsafe.Slice(d, 1)) }
	case h.Deferred != nil:
		chain = func(ctx context.Context, one []superstream.Delivery) error {
			call, ok := ctx.Value(deferredKey{}).(*deferredCall)
			if !ok {
				return invalid("Middleware gave the handler a context that is not derived from its own")
			}
			err := inner.Deferred(ctx, &one[0], call.done)
			call.started = err == nil
			return err
		}
		h.Deferred = func(ctx context.Context, d *superstream.Delivery, done func(error)) error {
			call := &deferredCall{done: done}
			err := chain(context.WithValue(ctx, deferredKey{}, call), unsafe.Slice(d, 1))
			if err == nil && !call.started { // Middleware has dealt with the message itself.
				done(nil)
			}
			return err
		}
	default:
		h.Walk = nil
		h.Batch = func(ctx context.Context, batch []superstream.Delivery) error { return chain(ctx, batch) }
	}
	for _, m := range slices.Backward(middleware) {
		chain = m(chain)
	}
	return h
}
