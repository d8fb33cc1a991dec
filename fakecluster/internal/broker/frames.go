package broker

import (
	"strconv"
	"time"

	"github.com/warren/warren/internal/wire"
)

const (
	version          = "4.2.5"
	offeredFrameMax  = 1 << 20
	offeredHeartbeat = 60
)

// outcome is what became of a frame.
type outcome uint8

const (
	done      outcome = iota
	later             // it is tried again when the cluster has changed
	malformed         // the connection is dropped
)

// request is a frame from a client.
type request struct {
	wire.Reader
	key         wire.Key
	correlation uint32
}

func (q *request) answer(code wire.Code) wire.Frame {
	return wire.Begin(make([]byte, 0, 32), q.key|wire.Response).Uint32(q.correlation).Uint16(uint16(code))
}

// exhausted reports whether the frame has no more fields.
func (q *request) exhausted() bool {
	rest := q.Reader
	rest.Uint8()
	return rest.Err() != nil
}

func (q *request) offset() wire.OffsetSpec {
	spec := wire.OffsetSpec{Type: wire.OffsetType(q.Uint16())}
	if spec.Type >= wire.OffsetAt {
		spec.Value = int64(q.Uint64())
	}
	return spec
}

// handle acts on a frame, which is given without its size.
func (c *conn) handle(frame []byte) outcome {
	q := &request{Reader: wire.NewReader(frame)}
	q.key = wire.Key(q.Uint16())
	commandVersion := q.Uint16()
	var result outcome
	switch {
	case q.Err() != nil:
	case c.stage != open:
		result = c.greet(q)
	case q.key == wire.Publish:
		result = c.publish(frame[4:], commandVersion)
	case q.key == wire.Heartbeat:
	case q.key == wire.Credit:
		c.credit(q.Uint8(), int16(q.Uint16()))
	case q.key == wire.StoreOffset:
		result = c.storeOffset(q)
	default:
		q.correlation = q.Uint32()
		result = c.serve(q)
	}
	if q.Err() != nil {
		return malformed
	}
	return result
}

// greet takes the frames that come before the connection is open. Any account and
// any virtual host will do.
func (c *conn) greet(q *request) outcome {
	if q.key&^wire.Response == wire.Tune && c.stage == loggedIn {
		q.Uint32()
		seconds := q.Uint32()
		if seconds > 0 {
			c.beat(time.Duration(seconds) * time.Second)
		}
		return done
	}
	q.correlation = q.Uint32()
	switch ok := q.answer(wire.OK); {
	case q.key == wire.PeerProperties:
		c.send(ok.Properties(map[string]string{"product": "Warren's fakecluster", "version": version}))
	case q.key == wire.SASLHandshake:
		c.send(ok.Texts([]string{"PLAIN"}))
	case q.key == wire.SASLAuthenticate:
		c.stage = loggedIn
		c.logIn(*q)
		c.send(ok)
		c.send(wire.Begin(nil, wire.Tune).Uint32(offeredFrameMax).Uint32(offeredHeartbeat))
	case q.key == wire.Open && c.stage == loggedIn:
		c.stage = open
		c.send(ok.Properties(map[string]string{"advertised_host": c.node.Host, "advertised_port": strconv.Itoa(c.node.Port)}))
	default:
		return malformed
	}
	return done
}

// serve takes the frames that have a correlation number.
func (c *conn) serve(q *request) outcome {
	switch q.key {
	case wire.Metadata:
		return c.metadata(q)
	case wire.QueryOffset, wire.QuerySequence:
		return c.query(q)
	case wire.StreamStats:
		c.stats(q)
	case wire.DeclarePublisher:
		c.send(q.answer(c.declarePublisher(q.Uint8(), q.Text(), q.Text())))
	case wire.DeletePublisher:
		c.send(q.answer(c.deletePublisher(q.Uint8())))
	case wire.Subscribe:
		c.subscribe(q)
	case wire.Unsubscribe:
		c.unsubscribe(q)
	case wire.ConsumerUpdate | wire.Response:
		q.Code() // An error does not decline.
		c.answered(q.correlation, q.offset())
	case wire.Partitions:
		c.list(q, q.Text(), c.maySee, func(binding) bool { return true })
	case wire.Route:
		key := q.Text()
		c.list(q, q.Text(), c.mayWrite, func(bound binding) bool { return bound.key == key })
	case wire.Create, wire.Delete, wire.CreateSuperStream, wire.DeleteSuperStream:
		c.manage(q)
	case wire.CommandVersions:
		c.send(appendVersions(q.answer(wire.OK)))
	case wire.SASLAuthenticate:
		c.send(q.answer(wire.OK))
	case wire.Close:
		c.send(q.answer(wire.OK))
		c.hangUp()
	default:
		c.send(wire.Request(wire.Close).Uint16(uint16(wire.UnknownFrame)).Text("unknown frame"))
		return malformed
	}
	return done
}

func appendVersions(f wire.Frame) wire.Frame {
	f = f.Uint32(uint32(wire.DeleteSuperStream))
	for key := wire.DeclarePublisher; key <= wire.DeleteSuperStream; key++ {
		highest := uint16(1)
		if key == wire.Publish {
			highest = 2
		}
		f = f.Uint16(uint16(key)).Uint16(1).Uint16(highest)
	}
	return f
}

func (c *conn) manage(q *request) {
	name := q.Text()
	var act func() wire.Code
	may := c.mayConfigure(name)
	switch q.key {
	case wire.Create:
		arguments := q.Properties()
		act = func() wire.Code { return c.b.create(name, arguments, c.node) }
	case wire.CreateSuperStream:
		partitions, keys, arguments := q.Texts(), q.Texts(), q.Properties()
		may = c.mayManage(name, partitions)
		act = func() wire.Code { return c.b.createSuper(name, partitions, keys, arguments, c.node) }
	case wire.Delete:
		act = func() wire.Code { return c.b.deleteStream(name) }
	default:
		if bindings, exists := c.b.exchanges[name]; exists {
			may = c.mayManage(name, streamsOf(bindings))
		}
		act = func() wire.Code { return c.b.deleteSuper(name) }
	}
	switch {
	case q.Err() != nil:
	case may:
		c.send(q.answer(act()))
	default:
		c.send(q.answer(wire.AccessRefused))
	}
}
