package topology

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/warren/warren/superstream"
)

// ErrDoubtful is the error for a change that would remove messages from a [Doubtful] stream.
var ErrDoubtful = errors.New("a bound stream may not be a partition")

// RoutesByKey reports whether a stream's partitions are chosen by their binding keys, such
// as "eu" and "us", and not by a key's hash. That is so for a super stream that has no
// partition numbered 0, by its name or by its binding.
func RoutesByKey(ctx context.Context, cluster *superstream.Cluster, s Stream) (bool, error) {
	if s.Plain || slices.Contains(s.Names(), s.Name+"-0") {
		return false, nil
	}
	first, err := Route(ctx, cluster, s.Name, "0")
	return err == nil && len(first) == 0, err
}

// Doubtful lists the streams that are bound to a super stream's exchange, and yet may not
// be its partitions, such as an archive. Every client routes to them all the same.
//
// The stream protocol does not show a binding's arguments, so this goes by how RabbitMQ's
// tools and Warren make a partition: it is named NAME-KEY and bound with KEY, and if one
// key is 0, the others count on from there.
func Doubtful(ctx context.Context, cluster *superstream.Cluster, s Stream) ([]string, error) {
	if s.Plain {
		return nil, nil
	}
	names := s.Names()
	var numbered []string
	for name := s.Name + "-0"; slices.Contains(names, name); name = s.Name + "-" + strconv.Itoa(len(numbered)) {
		numbered = append(numbered, name)
	}
	var doubtful []string
	for _, name := range slices.Compact(slices.Sorted(slices.Values(names))) {
		key, own := strings.CutPrefix(name, s.Name+"-")
		if own && numbered != nil {
			own = slices.Contains(numbered, name)
		}
		if own {
			routed, err := Route(ctx, cluster, s.Name, key)
			if err != nil && !errors.Is(err, superstream.ErrAccessRefused) { // A reader may not ask, and has only the name.
				return nil, err
			}
			own = err != nil || slices.Contains(routed, name)
		}
		if !own {
			doubtful = append(doubtful, name)
		}
	}
	return doubtful, nil
}
