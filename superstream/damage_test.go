package superstream_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// tracker counts sockets, and can swap bytes that pass through them.
type tracker struct {
	open, reads atomic.Int64
	in, out     [2]string // what to find, and what to put in its place
}

type trackedConn struct {
	net.Conn
	t    *tracker
	once sync.Once
}

func (t *tracker) dial(ctx context.Context, network, address string) (net.Conn, error) {
	c, err := new(net.Dialer).DialContext(ctx, network, address)
	if err != nil {
		return nil, err
	}
	t.open.Add(1)
	return &trackedConn{Conn: c, t: t}, nil
}

func swap(p []byte, pair [2]string) []byte {
	return bytes.ReplaceAll(p, []byte(pair[0]), []byte(pair[1]))
}

func (c *trackedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.t.reads.Add(1)
	return copy(p, swap(p[:n], c.t.in)), err
}

func (c *trackedConn) Write(p []byte) (int, error) { return c.Conn.Write(swap(p, c.t.out)) }

func (c *trackedConn) Close() error {
	c.once.Do(func() { c.t.open.Add(-1) })
	return c.Conn.Close()
}

func TestDamageOnTheWayInIsAnError(t *testing.T) {
	for want, pair := range map[string][2]string{
		"checksum":     {"payload", "pAyload"},
		"chunk header": {"\x50\x00\x00\x01\x00\x00\x00\x01", "\x00\x00\x00\x01\x00\x00\x00\x01"},
	} {
		t.Run(want, func(t *testing.T) {
			e := streamtest.Shared(t)
			e.Declare("s", 0)
			e.Must(e.Producer(producer.Config{Stream: "s"}).SendWait(e.Ctx, superstream.Message{Body: []byte("payload")}))
			var log streamtest.Log
			damaged := e.With(superstream.Config{Dial: (&tracker{in: pair}).dial})
			streamtest.Fails(t, damaged.Consumer(consumer.Config{Stream: "s"}).Run(e.Ctx, log.Handle), superstream.ErrCorrupt, want)
			log.Exactly(t, 0, 0)
		})
	}
}

// storeAs stores messages 0 and 1 with other bytes between them.
func storeAs(e *streamtest.Env, raw string) {
	e.T.Helper()
	e.Declare("s", 0)
	body := bytes.Repeat([]byte("#"), len(raw)-5)
	writer := e.With(superstream.Config{Dial: (&tracker{out: [2]string{"\x00\x53\x75\xa0" + string(rune(len(body))) + string(body), raw}}).dial})
	p := writer.Producer(producer.Config{Stream: "s"})
	for _, msg := range []superstream.Message{streamtest.Numbered(0), {Body: body}, streamtest.Numbered(1)} {
		e.Must(p.Send(e.Ctx, msg))
	}
	e.Must(p.Flush(e.Ctx))
}

func TestAMalformedMessageGoesToTheFailurePolicy(t *testing.T) {
	e := streamtest.Shared(t)
	storeAs(e, "not AMQP at all")
	var log streamtest.Log
	cfg := consumer.Config{Stream: "s", Group: "g", StopAtEnd: true}
	streamtest.Fails(t, e.Consumer(cfg).Run(e.Ctx, log.Handle), superstream.ErrMalformed, "offset 1")
	e.Declare("dead", 0)
	cfg.OnFailure = consumer.FailurePolicy{Then: consumer.DeadLetter, DeadLetterStream: "dead"}
	e.Must(e.Consumer(cfg).Run(e.Ctx, log.Handle))
	log.Exactly(t, 0, 2)
	if string(e.Stored("dead").All()[0].Body) != "not AMQP at all" {
		t.Error("the dead letter lacks the message's bytes")
	}
}

func TestOddBodiesLeaveTheNextMessageAlone(t *testing.T) {
	for want, raw := range map[string]string{"": "\x00\x53\x70\x45\x00\x53\x73\x45", "ab": "\x00\x53\x75\xa0\x01a\x00\x53\x75\xa0\x01b"} {
		t.Run(want, func(t *testing.T) {
			e := streamtest.Shared(t)
			storeAs(e, raw)
			if all := e.Stored("s").All(); string(all[1].Body) != want || string(all[1].Raw) != raw || string(all[2].Body) != "1" {
				t.Errorf("got bodies %q and %q", all[1].Body, all[2].Body)
			}
		})
	}
}

// muted is a connection that drops the chunks of subscription 0, as
// the broker does when it misses a replica's restart.
type muted struct {
	net.Conn
	rest []byte
}

func (c *muted) Read(p []byte) (int, error) {
	for len(c.rest) == 0 {
		var size [4]byte
		if _, err := io.ReadFull(c.Conn, size[:]); err != nil {
			return 0, err
		}
		frame := make([]byte, binary.BigEndian.Uint32(size[:]))
		if _, err := io.ReadFull(c.Conn, frame); err != nil {
			return 0, err
		}
		if !bytes.HasPrefix(frame, []byte{0, 8, 0, 1, 0}) {
			c.rest = append(size[:], frame...)
		}
	}
	n := copy(p, c.rest)
	c.rest = c.rest[n:]
	return n, nil
}

func TestASubscriptionThatDiesSilentlyIsRenewed(t *testing.T) {
	for name, filter := range map[string][]string{"all": nil, "filtered": {"wanted"}} {
		t.Run(name, func(t *testing.T) {
			e := streamtest.Shared(t)
			e.Declare("s", 0)
			var log streamtest.Log
			r := e.With(superstream.Config{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
				c, err := new(net.Dialer).DialContext(ctx, network, address)
				return &muted{Conn: c}, err
			}}).Start(consumer.Config{Stream: "s", Filter: filter}, log.Handle)
			p := e.Producer(producer.Config{Stream: "s"})
			for n := range 10 {
				msg := streamtest.Numbered(n)
				msg.FilterValue = "wanted"
				e.Must(p.SendWait(e.Ctx, msg))
			}
			log.Await(t, 10)
			r.Stop()
			log.Exactly(t, 0, 10)
		})
	}
}

func TestAMissingFeatureNamesTheVersionNeeded(t *testing.T) {
	e := streamtest.Shared(t)
	version := e.Broker.Version()
	old := &tracker{in: [2]string{version, "3.9." + strings.Repeat("9", len(version)-4)}}
	_, err := superstream.Connect(e.Ctx, superstream.Config{URLs: e.Broker.URLs(), Dial: old.dial})
	streamtest.Fails(t, err, superstream.ErrUnsupported, "3.13 or later", "3.9.9")

	// As 3.12 does, this one lists version 1 of publish as its highest.
	e.Declare("s", 0)
	e = e.With(superstream.Config{Dial: (&tracker{in: [2]string{"\x00\x02\x00\x01\x00\x02", "\x00\x02\x00\x01\x00\x01"}}).dial})
	err = e.Producer(producer.Config{Stream: "s"}).Send(e.Ctx, superstream.Message{FilterValue: "a"})
	streamtest.Fails(t, err, superstream.ErrUnsupported, "filtering needs RabbitMQ 3.13")
	err = e.Consumer(consumer.Config{Stream: "s", Filter: []string{"a"}}).Run(e.Ctx, new(streamtest.Log).Handle)
	streamtest.Fails(t, err, superstream.ErrUnsupported, "filtering needs RabbitMQ 3.13")
}
