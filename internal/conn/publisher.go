package conn

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
)

// The broker stops reading a connection that has 50,000 entries unconfirmed.
// Publishers share sharedWindow, and each may always have MinWindow, so that
// stalled ones cannot starve the rest: 40,000 + 128*64 stays under the limit.
const (
	sharedWindow = 40_000
	maxWindow    = 10_000
	// MinWindow is the least window that a Source with nothing in flight is given.
	MinWindow = 64
	// windowRefills is the most pieces in which a publisher refills its share.
	windowRefills = 5
	// maxLost is how much of the shared window may be gone for good before
	// the publishers that remain are moved to a new connection.
	maxLost = sharedWindow / 2
	// MaxPerConn is the most publishers that a connection takes.
	MaxPerConn = 128
	// spareID is kept from publishers, for requests that only need an id that is free.
	spareID = 255
)

// Source is a publisher's supply of entries. Its methods run on the
// connection's own goroutines, and must neither block nor run user code.
type Source interface {
	// Fill appends at most window entries, in at most size bytes. It adds the
	// first entry whatever its size.
	Fill(dst []byte, window, size int) ([]byte, Filled)
	Confirm(ids wire.IDs)
	// Reject reports an entry that the broker will never store.
	Reject(id uint64, err error)
}

// Filled says what a Source added.
type Filled struct {
	Entries  int
	Filtered bool // the entries have filter values
	More     bool // others are waiting
	// Gathering says that it has added none, although it could, and is to be asked again soon.
	Gathering bool
}

// Publisher is a declared publisher, which ends with its attachment.
type Publisher struct {
	attachment *Attachment
	id         uint8
	source     Source
	ready      atomic.Bool // is in the connection's ready list
	inFlight   atomic.Int64
	waiting    atomic.Int64 // clock reading of the last progress
	pace       pace
}

// Publish declares a publisher on the attachment's stream, and then deletes the one that the
// attachment had. An empty reference turns the broker's deduplication off.
func (a *Attachment) Publish(reference string, source Source) (*Publisher, error) {
	c, pub := a.Conn, &Publisher{attachment: a, source: source}
	c.mu.Lock()
	former := a.publisher
	id, ok := c.publishers.take(pub)
	if ok {
		pub.id, a.publisher = id, pub
	}
	c.mu.Unlock()
	if !ok {
		return nil, c.outOfIDs()
	}
	if former != nil {
		defer former.close()
	}
	_, err := c.call(a.ctx, op{"publish to", a.stream, "write"}, wire.Request(wire.DeclarePublisher).Uint8(id).Text(reference).Text(a.stream))
	if HasCode(err, wire.PreconditionFailed) {
		err = errs.Errorf(errs.ErrUnavailable, "%w: the broker has a disk alarm, or another producer in this process has this name", err)
	}
	return pub, err
}

func (c *Conn) outOfIDs() error {
	c.retired.Store(true)
	return errs.Errorf(errs.ErrUnavailable, "the connection to %s has no ids left", c.addr)
}

func (c *Conn) publisher(id uint8) *Publisher {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.publishers.held[id]
}

// Wake has the writer call Fill soon.
func (p *Publisher) Wake() {
	if p.ready.Load() || p.ready.Swap(true) {
		return
	}
	c := p.attachment.Conn
	c.mu.Lock()
	c.ready = append(c.ready, p)
	c.mu.Unlock()
	c.signal()
}

// Stalled is how long the entries in flight have gone without any answer.
func (p *Publisher) Stalled() time.Duration {
	if p.inFlight.Load() <= 0 {
		return 0
	}
	return time.Duration(p.attachment.clock() - p.waiting.Load())
}

// due is the clock reading before which the publisher sends nothing more.
func (p *Publisher) due() int64 {
	if p.inFlight.Load() <= 0 {
		return p.pace.askAgain
	}
	return max(p.pace.next, p.pace.askAgain)
}

// openWindow is how many more entries a publisher may send, given its own that
// are in flight and all of its connection's. A window that is nearly used up
// counts as shut: refilling it at each confirm would make frames, and so the
// broker's chunks and confirms, ever smaller.
func openWindow(inFlight, unconfirmed int64, publishers int) int64 {
	share := int64(min(maxWindow, sharedWindow/max(publishers, 1)))
	window := min(share-inFlight, sharedWindow-unconfirmed)
	if inFlight > 0 && window < share/windowRefills {
		window = 0
	}
	return max(window, MinWindow-inFlight)
}

// fill appends one publish frame, if there is anything to send and room for
// it. A publisher left waiting for room has entries in flight, and is woken
// by their confirms.
func (p *Publisher) fill(buf []byte, publishers int) []byte {
	p.ready.Store(false)
	c, inFlight := p.attachment.Conn, p.inFlight.Load()
	window := openWindow(inFlight, c.unconfirmed.Load(), publishers)
	if window <= 0 || p.attachment.ctx.Err() != nil {
		return buf
	}
	start := len(buf)
	buf, filled := p.source.Fill(wire.BeginPublish(buf, p.id), int(window), min(writeSize, c.frameMax-wire.PublishHeaderSize))
	if filled.Gathering {
		p.pace.gathering(c.clock())
		p.Wake()
	}
	if filled.Entries == 0 {
		return buf[:start]
	}
	wire.FinishPublish(buf[start:], filled.Entries, filled.Filtered)
	if inFlight <= 0 {
		p.waiting.Store(p.attachment.clock())
	}
	p.pace.sent(filled.Entries, filled.More && len(buf)-start >= writeSize/2, c.clock())
	p.inFlight.Add(int64(filled.Entries))
	c.unconfirmed.Add(int64(filled.Entries))
	if filled.More {
		p.Wake()
	}
	return buf
}

func (p *Publisher) answered(entries int) {
	now := p.attachment.clock()
	p.waiting.Store(now)
	p.pace.answered(entries, now)
	p.attachment.unconfirmed.Add(-int64(entries))
	if p.inFlight.Add(-int64(entries)) <= 0 && p.ready.Load() {
		p.attachment.signal()
	}
}

func (p *Publisher) rejected(id uint64, code wire.Code) {
	p.answered(1)
	err := p.attachment.cfg.refusal(op{"publish to", p.attachment.stream, "write"}, code)
	if code == wire.PreconditionFailed || code == wire.FrameTooLarge {
		p.source.Reject(id, err)
		return
	}
	// The fault is the publisher's: declaring it again finds out whether that is final.
	p.attachment.Fail(errs.Errorf(errs.ErrUnavailable, "%v", err))
}

// close deletes the publisher. The broker never gives back the allowance of
// entries that a stopped leader had, so their connection takes no more work.
func (p *Publisher) close() {
	c := p.attachment.Conn
	if lost := p.inFlight.Load(); lost > 0 {
		c.retired.Store(true)
		c.mu.Lock()
		c.lost += lost
		spent := c.lost > maxLost
		c.mu.Unlock()
		if spent {
			c.broke(errors.New("it was replaced, having lost too many entries in flight"))
		}
	}
	_, _ = c.request(wire.Request(wire.DeletePublisher).Uint8(p.id), func(wire.Reader) { // Has no field that can be too long.
		c.mu.Lock()
		c.publishers.free(p.id)
		c.mu.Unlock()
	})
}
