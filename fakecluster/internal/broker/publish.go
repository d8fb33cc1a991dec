package broker

import (
	"encoding/binary"

	"github.com/warren/warren/fakecluster/internal/streamlog"
	"github.com/warren/warren/internal/wire"
)

type publisher struct {
	c      *conn
	id     uint8
	name   string
	stream *stream
}

func (c *conn) declarePublisher(id uint8, name, streamName string) wire.Code {
	if c.b.alarm || c.publishers[id] != nil || len(name) > wire.MaxName {
		return wire.PreconditionFailed
	}
	s, code := c.find(streamName, c.mayWrite)
	if code != wire.OK {
		return code
	}
	for _, p := range c.publishers {
		if name != "" && p.name == name && p.stream == s {
			return wire.PreconditionFailed
		}
	}
	c.publishers[id], c.watched[s] = &publisher{c, id, name, s}, true
	return wire.OK
}

func (c *conn) deletePublisher(id uint8) wire.Code {
	if c.publishers[id] == nil {
		return wire.PublisherNotFound
	}
	delete(c.publishers, id)
	return wire.OK
}

func (c *conn) publish(body []byte, version uint16) outcome {
	id, entries, ok := parsePublish(body, version)
	p := c.publishers[id]
	switch {
	case !ok:
		return malformed
	case p == nil:
		f := wire.Begin(nil, wire.PublishError).Uint8(id).Uint32(uint32(len(entries)))
		for _, e := range entries {
			f = f.Int64(int64(e.ID)).Uint16(uint16(wire.PublisherNotFound))
		}
		c.send(f)
		return done
	case p.stream.leader == nil || p.stream.leader.node.state != up:
		return later
	}
	s := p.stream
	c.unconfirmed += len(entries)
	end := s.log.End()
	stored, duplicates := s.log.Write(p.name, entries)
	if next := s.log.From(end); s.leader.node.doomed && next != nil && next.Kind == streamlog.Snapshot {
		s.dieAt(next.End)
		return done
	}
	for _, ids := range [][]uint64{duplicates, stored} {
		if len(ids) > 0 {
			s.receipts = append(s.receipts, receipt{s.log.End(), p, ids})
		}
	}
	s.advance()
	return done
}

func (p *publisher) confirm(ids []uint64) {
	c := p.c
	c.mailbox = append(c.mailbox, func() {
		c.unconfirmed -= len(ids)
		if c.publishers[p.id] != p {
			return
		}
		f := wire.Begin(nil, wire.PublishConfirm).Uint8(p.id).Uint32(uint32(len(ids)))
		for _, id := range ids {
			f = f.Int64(int64(id))
		}
		c.send(f)
	})
	c.b.after(0, c.run)
}

// parsePublish reads a publish frame. Version 2 has filter values and no sub-entries.
func parsePublish(body []byte, version uint16) (publisher uint8, entries []streamlog.Entry, ok bool) {
	const idSize = 8
	if len(body) < 5 {
		return 0, nil, false
	}
	count, rest := binary.BigEndian.Uint32(body[1:]), body[5:]
	for range count {
		if len(rest) < idSize {
			return 0, nil, false
		}
		e := streamlog.Entry{ID: binary.BigEndian.Uint64(rest), Records: 1}
		rest = rest[idSize:]
		if version >= 2 {
			r := wire.NewReader(rest)
			e.Filter = r.Text()
			if r.Err() != nil {
				return 0, nil, false
			}
			e.Filtered, rest = int8(rest[0]) >= 0, rest[2+len(e.Filter):]
		}
		_, after, plain := wire.CutMessage(rest)
		if !plain {
			sub, tail, err := wire.CutSubEntry(rest)
			if err != nil || version >= 2 || sub.Messages == 0 {
				return 0, nil, false
			}
			e.Records, after = sub.Messages, tail
		}
		e.Data, rest = rest[:len(rest)-len(after)], after
		entries = append(entries, e)
	}
	return body[0], entries, len(rest) == 0
}
