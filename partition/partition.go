// Package partition decides which partitions of a super stream a message goes
// to. It does no I/O.
package partition

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"

	"github.com/warren/warren/superstream"
)

// ErrUnroutable is the error for a message that belongs in no partition.
var ErrUnroutable = errors.New("unroutable message")

// Layout is a super stream as a producer knows it.
type Layout interface {
	// Partitions lists the streams in the broker's order. It is never empty, and
	// must not be changed.
	Partitions() []string
	// Bound gives the indexes of the partitions that are bound with a key. It
	// may ask the broker, and remembers the answer.
	Bound(ctx context.Context, key string) ([]int, error)
}

// Strategy returns the indexes of a message's partitions in the layout. It is
// called from every goroutine that sends, and its result is only read. An
// error or an empty result fails that message alone.
type Strategy func(ctx context.Context, msg superstream.Message, layout Layout) ([]int, error)

// Hash routes by the key's hash, as RabbitMQ's other stream clients do, and
// deals out messages without a key in turn. It is the producer's default. A pipeline's
// outputs without a key stay together, as they were in its source.
func Hash() Strategy {
	spread := RoundRobin()
	return func(ctx context.Context, msg superstream.Message, layout Layout) ([]int, error) {
		if msg.Keyed() {
			return Only(Index(msg.Key, len(layout.Partitions()))), nil
		}
		if l, ok := layout.(pipelineLayout); ok {
			if indexes := l.Keyless(msg.Sequence); indexes != nil {
				return indexes, nil
			}
		}
		return spread(ctx, msg, layout)
	}
}

// pipelineLayout is a layout that may route a pipeline's outputs, which every owner of a
// source partition must do alike.
type pipelineLayout interface {
	Keyless(sequence uint64) []int
	Position(sequence uint64) (position uint64, fixed bool)
}

// RoundRobin deals out messages in turn, whatever their keys. It refuses one with
// a Sequence, which must always go to the same partition. A pipeline's outputs take
// their positions from their inputs' offsets.
func RoundRobin() Strategy {
	var position atomic.Uint64
	position.Store(uint64(rand.Uint32())) // Short-lived producers must not all favour the first partition.
	return func(_ context.Context, msg superstream.Message, layout Layout) ([]int, error) {
		if l, ok := layout.(pipelineLayout); ok {
			if position, fixed := l.Position(msg.Sequence); fixed {
				return Only(int(position % uint64(len(layout.Partitions())))), nil
			}
		}
		if msg.Sequence != 0 && len(layout.Partitions()) > 1 {
			return nil, fmt.Errorf("%w: it has a Sequence and no key to route by, so a second run would send it to another partition: give it a key", ErrUnroutable)
		}
		return Only(int(position.Add(1) % uint64(len(layout.Partitions())))), nil
	}
}

// BindingKey sends a message to every partition that is bound with its key.
func BindingKey() Strategy {
	return func(ctx context.Context, msg superstream.Message, layout Layout) ([]int, error) {
		if !msg.Keyed() {
			return nil, fmt.Errorf("%w: it has no key, and routing is by binding key", ErrUnroutable)
		}
		indexes, err := layout.Bound(ctx, msg.Key)
		if err == nil && len(indexes) == 0 {
			err = fmt.Errorf("%w: no partition is bound with the key %q: use one of the super stream's binding keys", ErrUnroutable, msg.Key)
		}
		return indexes, err
	}
}

var singles = func() (s [1024]int) {
	for i := range s {
		s[i] = i
	}
	return s
}()

// Only is a strategy's result for one partition. Below 1,024 it does not allocate.
func Only(index int) []int {
	if index < 0 || index >= len(singles) {
		return []int{index}
	}
	return singles[index : index+1 : index+1]
}
