package broker

import "github.com/warren/warren/internal/wire"

// storeOffset drops what it cannot store without a word.
func (c *conn) storeOffset(q *request) outcome {
	name, streamName, offset := q.Text(), q.Text(), q.Uint64()
	s, code := c.find(streamName, c.mayRead)
	switch {
	case q.Err() != nil || code != wire.OK || len(name) > wire.MaxName || c.backlog > 0 && c.deposed[s]:
	case s.leader.node.state != up:
		return later
	default:
		c.watched[s] = true
		s.log.Store(name, offset)
		s.advance()
	}
	return done
}

// query answers from the leader's memory, which can hold what no replica has.
func (c *conn) query(q *request) outcome {
	name := q.Text()
	s, code := c.find(q.Text(), c.mayRead)
	var n uint64
	switch {
	case code != wire.OK:
	case s.leader.node.state != up:
		return later
	case q.key == wire.QuerySequence:
		n, _ = s.log.Sequence(name)
	default:
		var stored bool
		c.watched[s] = true
		n, stored = s.log.Offset(name)
		if !stored {
			code = wire.NoOffset
		}
	}
	c.send(q.answer(code).Int64(int64(n)))
	return done
}

// stats answers from this node's replica, if it has one.
func (c *conn) stats(q *request) {
	s, code := c.find(q.Text(), c.mayRead)
	if code != wire.OK {
		c.send(q.answer(code).Uint32(0))
		return
	}
	r := s.on(c.node)
	if r == nil {
		r = s.leader
	}
	stats := s.stats(r)
	c.send(q.answer(code).Uint32(3).
		Text("first_chunk_id").Int64(stats.First).
		Text("last_chunk_id").Int64(stats.Last).
		Text("committed_chunk_id").Int64(stats.Committed))
}
