// Package placement routes a message that is moved from one stream to another, so that what
// was together stays together. Other clients route by a key without storing it, and all that
// is then known of a message's key is the partition that it was in.
package placement

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/warren/warren/partition"
	"github.com/warren/warren/superstream"
)

// routingKeyAnnotation is where the broker keeps an AMQP publisher's routing key.
const routingKeyAnnotation = "x-routing-key"

var bound = partition.BindingKey()

// ByHash routes a message from the partition named origin. One with a key goes by that. One
// without goes where the keys of its partition go: to the partition of the same number, or
// by the hash of its binding key.
func ByHash(msg *superstream.Message, origin string, partitions int) []int {
	if msg.Keyed() {
		return partition.Only(partition.Index(msg.Key, partitions))
	}
	end := origin[strings.LastIndexByte(origin, '-')+1:]
	if n, err := strconv.Atoi(end); err == nil {
		return partition.Only(n % partitions)
	}
	return partition.Only(partition.Index(end, partitions))
}

// ByKey routes a message from the partition named origin, which may be empty, into a super
// stream that has binding keys. It takes the first of these that is bound there: the
// message's key, its AMQP routing key, and the binding key that origin is named after.
func ByKey(ctx context.Context, msg *superstream.Message, origin string, layout partition.Layout) ([]int, error) {
	indexes, err := bound(ctx, *msg, layout)
	if !errors.Is(err, partition.ErrUnroutable) || origin == "" {
		return indexes, err
	}
	var keys []string
	if msg.Properties != nil {
		if key, ok := msg.Properties.Annotations[routingKeyAnnotation].(string); ok {
			keys = append(keys, key)
		}
	}
	for _, key, found := strings.Cut(origin, "-"); found; _, key, found = strings.Cut(key, "-") {
		if _, notNumber := strconv.Atoi(key); notNumber != nil || !msg.Keyed() { // A key's number says only what it hashed to.
			keys = append(keys, key)
		}
	}
	for _, key := range keys {
		if indexes, err := layout.Bound(ctx, key); err != nil || len(indexes) > 0 {
			return indexes, err
		}
	}
	return nil, err
}
