package consumer

import (
	"context"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
)

// A token has this bit, and below it those of a stream's identity. So it is above any offset,
// and still whole in a store that keeps floating-point numbers.
const tokenBit = 1 << 52

// origin ties the offset in a Store to the stream that it counts in, since a Store
// outlives a stream that is deleted. It keeps a token there, as another group's offset.
type origin struct {
	pool      *conn.Pool
	cfg       *Config
	partition string
}

// provenance is what a Store says of its offset's stream.
type provenance uint8

const (
	unmarked    provenance = iota // it has no token yet
	unmarkable                    // it keeps nothing but the group's offsets
	thisStream                    // its token is the partition's
	otherStream                   // it is not
)

func (o origin) name() string { return note.Name("origin", o.cfg.Group) }

func (o origin) token(ctx context.Context) (int64, error) {
	identity, err := note.Identity(ctx, o.pool, o.partition)
	return tokenBit | identity&(tokenBit-1), err
}

func (o origin) check(ctx context.Context) (found provenance, err error) {
	var (
		token int64
		ok    bool
	)
	err = errs.Guard(func() (err error) { token, ok, err = o.cfg.Store.Load(ctx, o.name(), o.partition); return err })
	switch {
	case errs.Retryable(err) || err != nil && ctx.Err() != nil:
		return unmarked, err
	case err != nil || ok && token < tokenBit:
		return unmarkable, nil
	case !ok:
		return unmarked, nil
	}
	own, err := o.token(ctx)
	if token != own {
		return otherStream, err
	}
	return thisStream, err
}

// adopt makes the Store's offset one of this stream. The Store must have an offset or a
// token, for only that shows whether it tells one group's name from another's.
func (o origin) adopt(ctx context.Context) (provenance, error) {
	found, err := o.check(ctx)
	if err != nil || found == unmarkable || found == thisStream {
		return found, err
	}
	token, err := o.token(ctx)
	if err != nil {
		return found, err
	}
	err = errs.Guard(func() error { return o.cfg.Store.Save(ctx, o.name(), o.partition, token) })
	switch {
	case err == nil:
		return thisStream, nil
	case found == unmarked && !errs.Retryable(err) && ctx.Err() == nil:
		return unmarkable, nil
	}
	return found, err
}

func errOtherStream(partition string, offset int64) error {
	return errs.Errorf(ErrOffsetOutOfRange,
		"partition %q was deleted and created again, and the Store's offset %d is of the former stream: call consumer.Reset with the Store, and run again", partition, offset)
}
