package progress

import (
	"context"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
)

// A token has this bit, and below it those of a stream's identity. So it is above any offset,
// and still whole in a store that keeps floating-point numbers.
const tokenBit = 1 << 52

// Origin ties the offset in a Store to the stream that it counts in, since a Store
// outlives a stream that is deleted. It keeps a token there, as another group's offset.
type Origin struct {
	group     Group
	partition string
}

// Origin is that of the group's offset in a partition. The group must have a Store.
func (g Group) Origin(partition string) Origin { return Origin{g, partition} }

// Provenance is what a Store says of its offset's stream.
type Provenance uint8

// The provenances.
const (
	Unmarked    Provenance = iota // it has no token yet
	Unmarkable                    // it keeps nothing but the group's offsets
	ThisStream                    // its token is the partition's
	OtherStream                   // it is not
)

func (o Origin) name() string { return note.Name("origin", o.group.Name) }

func (o Origin) token(ctx context.Context) (int64, error) {
	identity, err := note.Identity(ctx, o.group.Pool, o.partition)
	return tokenBit | identity&(tokenBit-1), err
}

// Check compares the Store's token with the partition's.
func (o Origin) Check(ctx context.Context) (found Provenance, err error) {
	var (
		token int64
		ok    bool
	)
	err = errs.Guard(func() (err error) { token, ok, err = o.group.Store.Load(ctx, o.name(), o.partition); return err })
	switch {
	case errs.Retryable(err) || err != nil && ctx.Err() != nil:
		return Unmarked, err
	case err != nil || ok && token < tokenBit:
		return Unmarkable, nil
	case !ok:
		return Unmarked, nil
	}
	own, err := o.token(ctx)
	if token != own {
		return OtherStream, err
	}
	return ThisStream, err
}

// Adopt makes the Store's offset one of this stream. The Store must have an offset or a
// token, for only that shows whether it tells one group's name from another's.
func (o Origin) Adopt(ctx context.Context) (Provenance, error) {
	found, err := o.Check(ctx)
	if err != nil || found == Unmarkable || found == ThisStream {
		return found, err
	}
	token, err := o.token(ctx)
	if err != nil {
		return found, err
	}
	err = errs.Guard(func() error { return o.group.Store.Save(ctx, o.name(), o.partition, token) })
	switch {
	case err == nil:
		return ThisStream, nil
	case found == Unmarked && !errs.Retryable(err) && ctx.Err() == nil:
		return Unmarkable, nil
	}
	return found, err
}
