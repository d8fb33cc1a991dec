package raw

import (
	"context"
	"fmt"
	"sync/atomic"

	"golang.org/x/sync/errgroup"
)

// The ceiling's settings: the fastest found on loopback.
const (
	connectionsPerNode = 4
	frameBytes         = 256 << 10
	frameMessages      = 2000
	// windowBytes bounds what all connections have unconfirmed. The broker's own
	// limit counts entries, and it slows down under that many large ones.
	windowBytes = 12 << 20
)

// DeclarePublisher declares a publisher without a name.
func (c *Conn) DeclarePublisher(id int, stream string) error {
	return c.call(keyDeclarePublisher, fields(nil).u8(id).str("").str(stream))
}

// message appends a length and an AMQP 1.0 message of one data section.
func (f fields) message(body []byte) fields {
	if len(body) < 256 {
		return append(append(f.u32(5+len(body)), 0x00, 0x53, 0x75, 0xa0, byte(len(body))), body...)
	}
	return append(append(f.u32(8+len(body)), 0x00, 0x53, 0x75, 0xb0).u32(len(body)), body...)
}

// publishFrame holds entries of per messages each; one means plain entries.
// Publishing ids repeat, which only deduplication would mind.
func publishFrame(publisher, entries, per int, bodies [][]byte) []byte {
	f := fields(nil).u8(publisher).u32(entries)
	for i := range entries {
		f = f.u32(0).u32(i + 1)
		var messages fields
		for j := range per {
			messages = messages.message(bodies[(i*per+j)%len(bodies)])
		}
		if per > 1 {
			f = f.u8(0x80).u16(per).u32(len(messages)).u32(len(messages))
		}
		f = append(f, messages...)
	}
	return frame(keyPublish, f)
}

// confirms reads up to the next confirm frame, and returns its size.
func (c *Conn) confirms() (int, error) {
	for {
		key, body, err := c.read()
		if err != nil {
			return 0, err
		}
		if key == keyConfirm {
			body.take(1)
			return body.u32(), nil
		}
	}
}

// PublishOne sends one message and waits for its confirm.
func (c *Conn) PublishOne(publisher int, body []byte) error {
	if _, err := c.Write(publishFrame(publisher, 1, 1, [][]byte{body})); err != nil {
		return err
	}
	_, err := c.confirms()
	return err
}

// A leader is a connection to a leading node, and the streams that it serves. A stream's
// position is its publisher or subscription id.
type leader struct {
	*Conn
	streams []int // indexes into the caller's list
}

// Links are connections to the leaders of some streams.
type Links struct {
	streams []string
	links   []*leader
}

// Connect opens a few connections to each node that leads one of the streams.
// They close when ctx ends.
func (t Target) Connect(ctx context.Context, streams []string) (_ *Links, err error) {
	seed, err := t.Dial(ctx, "")
	if err != nil {
		return nil, err
	}
	defer seed.Close()
	leaders, err := seed.Leaders(streams...)
	if err != nil {
		return nil, err
	}
	all := &Links{streams: streams}
	defer func() {
		if err != nil {
			all.Close()
		}
	}()
	byNode, assigned := map[string][]*leader{}, map[string]int{}
	for i, stream := range streams {
		addr := leaders[stream]
		if addr == "" {
			return nil, fmt.Errorf("%s has no leader", stream)
		}
		slot := assigned[addr] % connectionsPerNode
		assigned[addr]++
		if slot == len(byNode[addr]) {
			c, err := t.Dial(ctx, addr)
			if err != nil {
				return nil, err
			}
			byNode[addr] = append(byNode[addr], &leader{Conn: c})
			all.links = append(all.links, byNode[addr][slot])
		}
		byNode[addr][slot].streams = append(byNode[addr][slot].streams, i)
	}
	return all, nil
}

// Close closes the connections.
func (all *Links) Close() {
	for _, l := range all.links {
		_ = l.Close()
	}
}

// each runs f for every leader at once. The first failure closes them all.
func (all *Links) each(f func(*leader) error) error {
	var (
		group errgroup.Group
		first atomic.Pointer[error]
	)
	for _, l := range all.links {
		group.Go(func() error {
			err := f(l)
			if err != nil && first.CompareAndSwap(nil, &err) {
				all.Close()
			}
			return err
		})
	}
	if group.Wait() != nil {
		return *first.Load()
	}
	return nil
}

// Publisher declares publishers and builds their frames, with subEntry messages
// to an entry if that is over 1. The function that it returns writes those
// frames for as long as more, which is told each frame's number of messages,
// agrees. It then waits for the confirms, and returns the number of messages.
func (all *Links) Publisher(bodies [][]byte, subEntry int) (func(more func(n int) bool) (int64, error), error) {
	per := max(subEntry, 1)
	entries := max(1, min(frameMessages, frameBytes/(per*(len(bodies[0])+20))))
	frames := make([][]byte, len(all.streams))
	if err := all.each(func(l *leader) error {
		for id, stream := range l.streams {
			frames[stream] = publishFrame(id, entries, per, bodies)
			if err := l.DeclarePublisher(id, all.streams[stream]); err != nil {
				return err
			}
		}
		return nil
	}); err != nil {
		return nil, err
	}
	return func(more func(int) bool) (int64, error) {
		var total atomic.Int64
		err := all.each(func(l *leader) error {
			// There is a token for each unconfirmed frame.
			written := make(chan struct{}, max(2, windowBytes/len(all.links)/len(frames[0])))
			var writeErr error
			go func() {
				defer close(written)
				for i := 0; writeErr == nil && more(entries*per); i++ {
					if _, writeErr = l.Write(frames[l.streams[i%len(l.streams)]]); writeErr == nil {
						written <- struct{}{}
					}
				}
			}()
			var readErr error
			owed := 0
			for range written {
				for owed += entries; owed > 0 && readErr == nil; {
					var n int
					if n, readErr = l.confirms(); readErr != nil {
						_ = l.Close() // ends the writer
					}
					owed -= n
					total.Add(int64(n * per))
				}
			}
			if readErr != nil {
				return readErr
			}
			return writeErr
		})
		return total.Load(), err
	}, nil
}
