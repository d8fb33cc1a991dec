// Package raw is the least that speaks the stream protocol. It is the ceiling
// that clients are compared with, and a witness that shares no code with them.
package raw

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"strconv"
	"strings"
)

const (
	keyDeclarePublisher = 0x01
	keyPublish          = 0x02
	keyConfirm          = 0x03
	keyPublishError     = 0x04
	keySubscribe        = 0x07
	keyDeliver          = 0x08
	keyCredit           = 0x09
	keyMetadata         = 0x0f
	keyMetadataUpdate   = 0x10
	keyPeerProperties   = 0x11
	keySASLHandshake    = 0x12
	keyAuthenticate     = 0x13
	keyTune             = 0x14
	keyOpen             = 0x15
	keyClose            = 0x16
	keyCreateSuper      = 0x1d
	keyDeleteSuper      = 0x1e
	response            = 0x8000

	maxFrame = 1 << 30
)

var (
	be       = binary.BigEndian
	errShort = errors.New("a frame from the broker is cut short")
)

// Target is a cluster: a seed's URL, and TLS settings if its scheme needs them.
type Target struct {
	URL string
	TLS *tls.Config
}

// Conn is a connection without heartbeats. One goroutine may write while
// another reads; a request does both.
type Conn struct {
	net.Conn
	r     *bufio.Reader
	buf   []byte
	stop  func() bool
	early func(Chunk) // gets chunks that arrive during a request
}

// fields builds a frame's body.
type fields []byte

func (f fields) u8(v int) fields     { return append(f, byte(v)) }
func (f fields) u16(v int) fields    { return be.AppendUint16(f, uint16(v)) }
func (f fields) u32(v int) fields    { return be.AppendUint32(f, uint32(v)) }
func (f fields) str(s string) fields { return append(f.u16(len(s)), s...) }

// strs appends a count and the strings, of which each item has per.
func (f fields) strs(per int, list []string) fields {
	f = f.u32(len(list) / per)
	for _, s := range list {
		f = f.str(s)
	}
	return f
}

func frame(key int, body fields) []byte {
	return append(fields(nil).u32(4+len(body)).u16(key).u16(1), body...)
}

// cursor reads a frame's body. Past the end it gives zeros, and sets short.
type cursor struct {
	b     []byte
	short bool
}

func (c *cursor) take(n int) []byte {
	if n > len(c.b) {
		c.b, c.short = nil, true
		return make([]byte, min(n, 8))
	}
	b := c.b[:n]
	c.b = c.b[n:]
	return b
}

func (c *cursor) u16() int    { return int(be.Uint16(c.take(2))) }
func (c *cursor) u32() int    { return int(be.Uint32(c.take(4))) }
func (c *cursor) str() string { return string(c.take(c.u16())) }

// Dial logs in at addr, or at the seed if addr is empty. The connection is
// closed when ctx ends.
func (t Target) Dial(ctx context.Context, addr string) (*Conn, error) {
	u, err := url.Parse(t.URL)
	if err != nil || !strings.HasPrefix(u.Scheme, "rabbitmq-stream") {
		return nil, errors.New("the URL must have the form rabbitmq-stream://user@host:port/vhost")
	}
	dial, port := new(net.Dialer).DialContext, "5552"
	if strings.HasSuffix(u.Scheme, "+tls") {
		dial, port = (&tls.Dialer{Config: t.TLS}).DialContext, "5551"
	}
	socket, err := dial(ctx, "tcp", cmp.Or(addr, net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port))))
	if err != nil {
		return nil, err
	}
	c := &Conn{Conn: socket, r: bufio.NewReaderSize(socket, 64<<10), early: func(Chunk) {}}
	c.stop = context.AfterFunc(ctx, func() { _ = socket.Close() })
	if err := c.login(u); err != nil {
		_ = c.Close()
		return nil, fmt.Errorf("log in at %s: %w", socket.RemoteAddr(), err)
	}
	return c, nil
}

func (c *Conn) login(u *url.URL) error {
	if err := c.call(keyPeerProperties, fields(nil).strs(2, []string{"product", "warren benchmarks"})); err != nil {
		return err
	}
	if err := c.call(keySASLHandshake, nil); err != nil {
		return err
	}
	password, _ := u.User.Password()
	plain := "\x00" + cmp.Or(u.User.Username(), "guest") + "\x00" + cmp.Or(password, "guest")
	if err := c.call(keyAuthenticate, append(fields(nil).str("PLAIN").u32(len(plain)), plain...)); err != nil {
		return err
	}
	_, tune, err := c.read()
	if err != nil {
		return err
	}
	if _, err := c.Write(frame(keyTune|response, fields(nil).u32(tune.u32()).u32(0))); err != nil {
		return err
	}
	return c.call(keyOpen, fields(nil).str(cmp.Or(strings.TrimPrefix(u.Path, "/"), "/")))
}

// Close closes the socket.
func (c *Conn) Close() error {
	c.stop()
	return c.Conn.Close()
}

// read returns the next frame, which is valid until the one after.
func (c *Conn) read() (key int, body cursor, err error) {
	head, err := c.r.Peek(8)
	if err != nil {
		return 0, body, err
	}
	size, key := int(be.Uint32(head))-4, int(be.Uint16(head[4:]))
	if size < 0 || size > maxFrame {
		return 0, body, errors.New("the server does not speak the stream protocol")
	}
	_, _ = c.r.Discard(8)
	if size > len(c.buf) {
		c.buf = make([]byte, size+size/4)
	}
	if _, err := io.ReadFull(c.r, c.buf[:size]); err != nil {
		return 0, body, err
	}
	switch key {
	case keyPublishError:
		err = errors.New("the broker refused a message")
	case keyMetadataUpdate:
		err = errors.New("the stream became unavailable")
	case keyClose:
		err = errors.New("the broker closed the connection")
	}
	return key, cursor{b: c.buf[:size]}, err
}

func (c *Conn) request(key int, body fields) (cursor, error) {
	if _, err := c.Write(frame(key, append(fields(nil).u32(1), body...))); err != nil {
		return cursor{}, err
	}
	for {
		got, answer, err := c.read()
		switch {
		case err != nil:
			return answer, err
		case got == key|response:
			answer.u32() // correlation
			return answer, nil
		case got == keyDeliver:
			chunk, err := parseChunk(answer.b)
			if err != nil {
				return answer, err
			}
			c.early(chunk)
		}
	}
}

// call makes a request whose answer is a response code.
func (c *Conn) call(key int, body fields) error {
	answer, err := c.request(key, body)
	if code := answer.u16(); err == nil && code != 1 {
		return fmt.Errorf("the broker answered command %#x with code %d", key, code)
	}
	return err
}

// Partitions names the partitions of a super stream made by Create.
func Partitions(super string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = super + "-" + strconv.Itoa(i)
	}
	return names
}

// Create makes a super stream with evenly spread leaders. Further arguments
// come as name, value. It fails if any of the streams exists.
func (c *Conn) Create(super string, partitions int, arguments ...string) error {
	keys := make([]string, partitions)
	for i := range keys {
		keys[i] = strconv.Itoa(i)
	}
	return c.call(keyCreateSuper, fields(nil).str(super).strs(1, Partitions(super, partitions)).strs(1, keys).
		strs(2, append([]string{"queue-leader-locator", "balanced"}, arguments...)))
}

// Delete removes a super stream.
func (c *Conn) Delete(super string) error { return c.call(keyDeleteSuper, fields(nil).str(super)) }

// Leaders returns the host:port of each stream's leader. Streams that have none
// just now are left out.
func (c *Conn) Leaders(streams ...string) (map[string]string, error) {
	answer, err := c.request(keyMetadata, fields(nil).strs(1, streams))
	if err != nil {
		return nil, err
	}
	nodes, leaders := map[int]string{}, map[string]string{}
	for n := answer.u32(); n > 0 && !answer.short; n-- {
		reference, host, port := answer.u16(), answer.str(), answer.u32()
		nodes[reference] = net.JoinHostPort(host, strconv.Itoa(port))
	}
	for n := answer.u32(); n > 0 && !answer.short; n-- {
		stream, code, leader := answer.str(), answer.u16(), nodes[answer.u16()]
		answer.take(2 * answer.u32()) // replicas
		if code == 1 && leader != "" {
			leaders[stream] = leader
		}
	}
	if answer.short {
		return nil, errShort
	}
	return leaders, nil
}
