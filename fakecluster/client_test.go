package fakecluster_test

import (
	"encoding/binary"
	"io"
	"net"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/warren/warren/internal/wire"
)

// patience outlasts the broker's two minutes for an unanswered update.
const patience = 150 * time.Second

type properties = map[string]string

var (
	first = wire.OffsetSpec{Type: wire.OffsetFirst}
	last  = wire.OffsetSpec{Type: wire.OffsetLast}
	next  = wire.OffsetSpec{Type: wire.OffsetNext}
)

func at(offset int64) wire.OffsetSpec { return wire.OffsetSpec{Type: wire.OffsetAt, Value: offset} }

// client speaks the protocol frame by frame, and smooths nothing over.
type client struct {
	*testing.T
	conn   net.Conn
	unread map[wire.Key][][]byte
	offer  [2]uint32 // the frame maximum and the heartbeat
}

func same[T comparable](c *client, what string, got, want T) {
	c.Helper()
	if got != want {
		c.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func sameList[T comparable](c *client, what string, got []T, want ...T) {
	c.Helper()
	if !slices.Equal(got, want) {
		c.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func login(t *testing.T, conn net.Conn, vhost string, heartbeat uint32) *client {
	t.Cleanup(func() { _ = conn.Close() })
	c := &client{T: t, conn: conn, unread: map[wire.Key][][]byte{}}
	c.ok(wire.Request(wire.PeerProperties).Properties(nil))
	c.ok(wire.Request(wire.SASLHandshake))
	c.ok(wire.Request(wire.SASLAuthenticate).Text("PLAIN").Bytes([]byte("\x00guest\x00guest")))
	tune := c.await(wire.Tune)
	c.offer = [2]uint32{tune.Uint32(), tune.Uint32()}
	c.send(wire.Begin(nil, wire.Tune|wire.Response).Uint32(c.offer[0]).Uint32(heartbeat))
	c.ok(wire.Request(wire.Open).Text(vhost))
	return c
}

func (c *client) write(frame []byte) {
	c.Helper()
	_, err := c.conn.Write(frame)
	same(c, "write", err, nil)
}

func (c *client) send(f wire.Frame) wire.Key {
	c.Helper()
	frame, err := f.Finish()
	same(c, "frame", err, nil)
	c.write(frame)
	return wire.Key(binary.BigEndian.Uint16(frame[4:]))
}

func (c *client) read(limit time.Duration) error {
	_ = c.conn.SetReadDeadline(time.Now().Add(limit))
	var head [8]byte
	if _, err := io.ReadFull(c.conn, head[:]); err != nil {
		return err
	}
	key, body := wire.Key(binary.BigEndian.Uint16(head[4:])), make([]byte, binary.BigEndian.Uint32(head[:])-4)
	_, err := io.ReadFull(c.conn, body)
	c.unread[key] = append(c.unread[key], body)
	return err
}

func (c *client) take(key wire.Key) []byte {
	c.Helper()
	for len(c.unread[key]) == 0 {
		same(c, "waiting for frame "+strconv.Itoa(int(key)), c.read(patience), nil)
	}
	body := c.unread[key][0]
	c.unread[key] = c.unread[key][1:]
	return body
}

func (c *client) await(key wire.Key) *wire.Reader {
	c.Helper()
	r := wire.NewReader(c.take(key))
	return &r
}

func (c *client) exchange(f wire.Frame) *wire.Reader {
	c.Helper()
	r := c.await(c.send(f) | wire.Response)
	r.Uint32()
	return r
}

func (c *client) expect(want wire.Code, f wire.Frame) *wire.Reader {
	c.Helper()
	r := c.exchange(f)
	same(c, "response", r.Code(), want)
	return r
}

func (c *client) ok(f wire.Frame) *wire.Reader {
	c.Helper()
	return c.expect(wire.OK, f)
}

// none checks that the broker has sent no such frame for anything that it has read.
func (c *client) none(key wire.Key) {
	c.Helper()
	c.exchange(wire.Request(wire.Metadata).Texts(nil))
	same(c, "unread frames of kind "+strconv.Itoa(int(key)), len(c.unread[key]), 0)
}

// held sends a request, and checks that it gets no answer for a while.
func (c *client) held(f wire.Frame) (answer wire.Key) {
	c.Helper()
	answer = c.send(f) | wire.Response
	for c.read(500*time.Millisecond) == nil {
	}
	same(c, "answers", len(c.unread[answer]), 0)
	return answer
}

// dropped waits for the broker to end the connection, and says how long that took.
func (c *client) dropped() time.Duration {
	c.Helper()
	began := time.Now()
	for c.read(patience) == nil {
	}
	same(c, "dropped in time", time.Since(began) < patience, true)
	return time.Since(began)
}

func create(name string, arguments properties) wire.Frame {
	return wire.Request(wire.Create).Text(name).Properties(arguments)
}

func createSuper(name string, partitions int) wire.Frame {
	var streams, keys []string
	for i := range partitions {
		streams, keys = append(streams, name+"-"+strconv.Itoa(i)), append(keys, strconv.Itoa(i))
	}
	return wire.Request(wire.CreateSuperStream).Text(name).Texts(streams).Texts(keys).Properties(nil)
}

func declare(id uint8, name, stream string) wire.Frame {
	return wire.Request(wire.DeclarePublisher).Uint8(id).Text(name).Text(stream)
}

func subscribe(id uint8, stream string, from wire.OffsetSpec, credit uint16, p properties) wire.Frame {
	return wire.Request(wire.Subscribe).Uint8(id).Text(stream).Offset(from).Uint16(credit).Properties(p)
}

func unsubscribe(id uint8) wire.Frame { return wire.Request(wire.Unsubscribe).Uint8(id) }
func credit(id uint8, n uint16) wire.Frame {
	return wire.Begin(nil, wire.Credit).Uint8(id).Uint16(n)
}

func queryOffset(name, stream string) wire.Frame {
	return wire.Request(wire.QueryOffset).Text(name).Text(stream)
}

func publish(publisher uint8, body []byte, ids ...int64) wire.Frame {
	f := wire.Begin(nil, wire.Publish).Uint8(publisher).Uint32(uint32(len(ids)))
	for _, id := range ids {
		f = f.Int64(id).Bytes(body)
	}
	return f
}

// confirmed waits for n confirms, and gives their ids in order of value.
func (c *client) confirmed(n int) (ids []uint64) {
	c.Helper()
	for len(ids) < n {
		r := c.await(wire.PublishConfirm)
		r.Uint8()
		for range r.Count(8) {
			ids = append(ids, r.Uint64())
		}
	}
	slices.Sort(ids)
	return ids
}

// put stores one chunk.
func (c *client) put(publisher uint8, ids ...int64) {
	c.Helper()
	c.send(publish(publisher, []byte("m"), ids...))
	c.confirmed(len(ids))
}

// open makes stream "s", with publisher 0, and stores some chunks of one message.
func (c *client) open(name string, arguments properties, chunks int) {
	c.Helper()
	c.ok(create("s", arguments))
	c.ok(declare(0, name, "s"))
	for id := range int64(chunks) {
		c.put(0, id+1)
	}
}

func (c *client) store(name string, offset int64) {
	c.Helper()
	c.send(wire.Begin(nil, wire.StoreOffset).Text(name).Text("s").Int64(offset))
	same(c, "stored offset", int64(c.ok(queryOffset(name, "s")).Uint64()), offset)
}

func (c *client) sequence(name string) uint64 {
	c.Helper()
	return c.ok(wire.Request(wire.QuerySequence).Text(name).Text("s")).Uint64()
}

func (c *client) stats() wire.Stats {
	c.Helper()
	return c.ok(wire.Request(wire.StreamStats).Text("s")).Stats()
}

func (c *client) placement(stream string) wire.Placement {
	c.Helper()
	return c.exchange(wire.Request(wire.Metadata).Texts([]string{stream})).Placements()[stream]
}

type delivery struct {
	wire.Chunk
	kind, filterSize          byte
	trailerSize, trailerBytes int
}

func (c *client) delivery() delivery {
	c.Helper()
	header := c.take(wire.Deliver)[1:]
	rest := header[wire.ChunkHeaderSize:]
	chunk, err := wire.ParseChunk(header, len(rest))
	same(c, "chunk", err, nil)
	same(c, "checksum", chunk.Verify(wire.Sum(0, rest[:chunk.Size])), nil)
	return delivery{chunk, header[1], header[44], int(binary.BigEndian.Uint32(header[40:])), len(rest) - chunk.Size}
}

// delivered checks that exactly the chunks at these offsets have come.
func (c *client) delivered(offsets ...int64) {
	c.Helper()
	for _, offset := range offsets {
		same(c, "delivered offset", c.delivery().First, offset)
	}
	c.none(wire.Deliver)
}

// join subscribes to a partition of super stream "s" in group "g".
func (c *client) join(id uint8, partition string) {
	c.Helper()
	c.ok(subscribe(id, partition, first, 0, properties{"single-active-consumer": "true", "name": "g", "super-stream": "s"}))
}

// told checks the next update, and gives its correlation number.
func (c *client) told(id uint8, active bool) uint32 {
	c.Helper()
	r := c.await(wire.ConsumerUpdate)
	correlation := r.Uint32()
	same(c, "updated subscription", r.Uint8(), id)
	same(c, "active", r.Uint8() == 1, active)
	return correlation
}

func answer(correlation uint32, code wire.Code, from wire.OffsetSpec) wire.Frame {
	return wire.Begin(nil, wire.ConsumerUpdate|wire.Response).Uint32(correlation).Uint16(uint16(code)).Offset(from)
}

func (c *client) answer(correlation uint32) {
	c.Helper()
	c.send(answer(correlation, wire.OK, wire.OffsetSpec{}))
}
