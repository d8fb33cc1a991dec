package note

import (
	"context"
	"math/rand/v2"

	"github.com/warren/warren/internal/conn"
)

const identityName = "warren-identity"

// Identity tells a stream from any other, and from a former or later one of the same
// name. It is a random number of [Kept] or more, which the first caller stores.
func Identity(ctx context.Context, pool *conn.Pool, stream string) (identity int64, err error) {
	err = pool.AtLeader(ctx, stream, conn.Tracking, func(a *conn.Attachment) (err error) {
		identity, err = IdentityAt(a)
		return err
	})
	return identity, err
}

// IdentityAt is [Identity] for a caller that has an attachment on the leader.
func IdentityAt(a *conn.Attachment) (int64, error) {
	return Once(a, identityName, Kept|rand.Int64N(Kept))
}
