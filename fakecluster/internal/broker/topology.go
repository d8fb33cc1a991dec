package broker

import (
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren/fakecluster/internal/streamlog"
	"github.com/warren/warren/internal/wire"
)

const (
	defaultSegmentBytes = 500_000_000
	day                 = 24 * time.Hour
)

type binding struct {
	stream, key string
	order       int
}

var ageUnits = map[byte]time.Duration{'s': time.Second, 'm': time.Minute, 'h': time.Hour, 'D': day, 'M': 30 * day, 'Y': 365 * day}

// parseArguments reads a new stream's retention, and its number of replicas or 0.
func parseArguments(arguments map[string]string) (r streamlog.Retention, replicas int64, ok bool) {
	r.SegmentBytes = defaultSegmentBytes
	numbers := map[string]*int64{"max-length-bytes": &r.MaxBytes, "stream-max-segment-size-bytes": &r.SegmentBytes, "initial-cluster-size": &replicas}
	for name, text := range arguments {
		into, unit := numbers[name], int64(1)
		if name == "max-age" && text != "" {
			into, unit, text = (*int64)(&r.MaxAge), int64(ageUnits[text[len(text)-1]]), text[:len(text)-1]
		}
		if into == nil {
			continue
		}
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n <= 0 || unit == 0 {
			return r, 0, false
		}
		*into = min(n, math.MaxInt64/unit) * unit
	}
	return r, replicas, true
}

func validName(name string) bool {
	return name != "" && len(name) <= wire.MaxName && !strings.HasPrefix(name, "amq.")
}

// create makes a stream. Its leader is on the asking node, or on the node with the
// fewest leaders if its arguments ask for that.
func (b *Broker) create(name string, arguments map[string]string, from *node) wire.Code {
	retention, replicas, ok := parseArguments(arguments)
	existing, nodes := b.byName[name], b.running()
	switch {
	case !ok || !validName(name) || existing != nil && !maps.Equal(existing.arguments, arguments):
		return wire.PreconditionFailed
	case existing != nil:
		return wire.StreamExists
	case len(nodes) <= len(b.nodes)/2:
		return wire.InternalError
	}
	home := from
	locator := arguments["queue-leader-locator"]
	if home == nil || locator != "" && locator != "client-local" {
		home = slices.MinFunc(nodes, func(x, y *node) int { return b.leaders(x) - b.leaders(y) })
	}
	s := &stream{b: b, name: name, arguments: arguments, log: streamlog.New(retention)}
	for i := range b.nodes {
		if replicas == 0 || int64(i) < replicas {
			s.replicas = append(s.replicas, &replica{node: b.nodes[(home.index+i)%len(b.nodes)]})
		}
	}
	s.leader, b.byName[name], b.streams = s.replicas[0], s, append(b.streams, s)
	if retention.MaxAge > 0 {
		s.retainHourly()
	}
	return wire.OK
}

func (b *Broker) leaders(n *node) int {
	return len(where(b.streams, func(s *stream) bool { return s.leader != nil && s.leader.node == n }))
}

func (b *Broker) deleteStream(name string) wire.Code {
	s := b.byName[name]
	if s == nil {
		return wire.StreamNotFound
	}
	s.deleted = true
	s.stop()
	delete(b.byName, name)
	b.streams = without(b.streams, s)
	for exchange, bindings := range b.exchanges {
		b.exchanges[exchange] = where(bindings, func(bound binding) bool { return bound.stream != name })
	}
	return wire.OK
}

func (b *Broker) createSuper(name string, partitions, keys []string, arguments map[string]string, from *node) wire.Code {
	_, exists := b.exchanges[name]
	if exists || slices.ContainsFunc(partitions, func(p string) bool { return b.byName[p] != nil }) {
		return wire.StreamExists
	}
	if !validName(name) || len(partitions) == 0 || len(partitions) != len(keys) {
		return wire.PreconditionFailed
	}
	b.exchanges[name] = nil
	for i, partition := range partitions {
		code := b.create(partition, arguments, from)
		if code != wire.OK {
			b.deleteSuper(name)
			return code
		}
		b.exchanges[name] = append(b.exchanges[name], binding{partition, keys[i], i})
	}
	return wire.OK
}

func (b *Broker) deleteSuper(name string) wire.Code {
	bindings, exists := b.exchanges[name]
	if !exists {
		return wire.StreamNotFound
	}
	for _, bound := range bindings {
		b.deleteStream(bound.stream)
	}
	delete(b.exchanges, name)
	return wire.OK
}

// AddPartition binds a stream to a super stream as its last partition. A stream that
// does not exist is made like the first partition.
func (b *Broker) AddPartition(super, name, key string) wire.Code {
	b.mu.Lock()
	defer b.mu.Unlock()
	bindings, exists := b.exchanges[super]
	if !exists {
		return wire.StreamNotFound
	}
	var arguments map[string]string
	order := 0
	if len(bindings) > 0 {
		arguments, order = b.byName[bindings[0].stream].arguments, bindings[len(bindings)-1].order+1
	}
	if b.byName[name] == nil {
		code := b.create(name, arguments, nil)
		if code != wire.OK {
			return code
		}
	}
	b.exchanges[super] = append(bindings, binding{name, key, order})
	return wire.OK
}

// list answers with the streams of an exchange's bindings that match.
func (c *conn) list(q *request, exchange string, may func(...string) bool, match func(binding) bool) {
	bindings, exists := c.b.exchanges[exchange]
	code, streams := wire.OK, streamsOf(where(bindings, match))
	switch {
	case !may(exchange) || !may(streams...):
		code, streams = wire.AccessRefused, nil
	case !exists:
		code = wire.StreamNotFound
	}
	c.send(q.answer(code).Texts(streams))
}

func streamsOf(bindings []binding) (streams []string) {
	for _, bound := range bindings {
		streams = append(streams, bound.stream)
	}
	return streams
}

// noLeader is the node reference of a stream that has none.
const noLeader = math.MaxUint16

// metadata hangs while a node of one of the streams is frozen and not yet given up.
func (c *conn) metadata(q *request) outcome {
	names := q.Texts()
	f := wire.Begin(nil, q.key|wire.Response).Uint32(q.correlation)
	present := where(c.b.nodes, func(n *node) bool { return n.present() && len(names) > 0 })
	f = f.Uint32(uint32(len(present)))
	for _, n := range present {
		f = f.Uint16(uint16(n.index)).Text(n.Host).Uint32(uint32(n.Port))
	}
	f = f.Uint32(uint32(len(names)))
	for _, name := range names {
		s, code := c.find(name, c.maySee)
		f = f.Text(name).Uint16(uint16(code))
		if code != wire.OK {
			f = f.Uint16(noLeader).Uint32(0)
			continue
		}
		if slices.ContainsFunc(s.replicas, func(r *replica) bool { return r.node.state == frozen }) {
			return later
		}
		others := where(s.replicas, func(r *replica) bool { return r != s.leader && r.node.present() })
		f = f.Uint16(uint16(s.leader.node.index)).Uint32(uint32(len(others)))
		for _, r := range others {
			f = f.Uint16(uint16(r.node.index))
		}
	}
	c.send(f)
	return done
}
