package consumer

import (
	"fmt"
	"hash/fnv"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/topology"
)

// keptAbove is added to a number that is stored as an offset, since the broker
// deletes the offsets that retention has passed.
const keptAbove = 1 << 62

// noteName is the offset name under which a group keeps a number of its own. A
// hash keeps it within the broker's limit.
func noteName(kind, group string) string {
	h := fnv.New64a()
	h.Write([]byte(group))
	return fmt.Sprintf("warren-%s-%016x", kind, h.Sum64())
}

// originalPartitions lists those that the stream had when the group began. A
// member that starts after it has grown cannot tell otherwise, and would apply
// Config.Start to partitions that are unread from their first message.
func (r *run) originalPartitions(stream topology.Stream) ([]string, error) {
	names := stream.Names()
	if r.cfg.Group == "" || r.cfg.Start == First() || stream.Plain || len(r.cfg.Partitions) > 0 {
		return names, nil
	}
	err := r.pool.WithControl(r.ctx, func(c *conn.Conn) error {
		name := noteName("began", r.cfg.Group)
		stored, ok, err := c.QueryOffset(r.ctx, name, names[0])
		switch {
		case err != nil:
			return err
		case !ok:
			return c.StoreOffset(r.ctx, name, names[0], keptAbove+int64(len(names)))
		}
		names = names[:min(max(stored-keptAbove, 0), int64(len(names)))]
		return nil
	})
	return names, err
}
