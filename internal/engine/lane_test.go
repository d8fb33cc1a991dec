package engine

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/room"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

// sendError stands for producer.SendError.
type sendError failure

func (e *sendError) Error() string { return e.Err.Error() }
func (e *sendError) Unwrap() error { return e.Err }

// unwired returns a producer whose links lead nowhere, for a test to play the connection.
func unwired(tb testing.TB, cfg Config, partitions int) (*Producer, []*link) {
	tb.Helper()
	cfg.Stream = "s"
	if err := cfg.complete(); err != nil {
		tb.Fatal(err)
	}
	p := &Producer{cfg: cfg, hooks: new(superstream.Hooks), started: time.Now(), hashes: true, frameMax: 1 << 20, maxPacked: 1 << 19, runBytes: blockSize}
	p.health, p.fail = context.WithCancelCause(tb.Context())
	p.sendErrors = sendErrorsOf[sendError, *sendError]{}
	p.room = room.New(cfg.BufferBytes)
	p.maxBlock.Store(int64(cfg.BufferBytes / (4 * partitions)))
	p.scattered.Store(partitions > manyLanes)
	t := &layout{p: p}
	var links []*link
	for i := range partitions {
		l := &lane{p: p, name: "s-" + strconv.Itoa(i), packs: cfg.SubEntrySize > 0}
		if cfg.Compression != NoCompression {
			l.pack = make(chan struct{}, 1)
		}
		t.names, t.lanes, links = append(t.names, l.name), append(t.lanes, l), append(links, relink(l))
	}
	t.all, t.count, t.until = t.lanes, partitions, anySequence
	p.layout.Store(t)
	return p, links
}

func relink(l *lane) *link {
	l.link, l.sent = &link{lane: l, wake: func() {}}, l.head
	return l.link
}

// entry is one of a publish frame's.
type entry struct {
	id       uint64
	messages int
	data     string
}

// pull plays the writer for one frame.
func pull(t *testing.T, k *link, window, size int) (entries []entry) {
	t.Helper()
	for k.lane.pack != nil && k.lane.packOne() {
	}
	frame, filled := k.Fill(nil, window, size)
	if filled.Gathering {
		k.wake()
	}
	be := binary.BigEndian
	for len(frame) > 0 {
		e, n := entry{id: be.Uint64(frame), messages: 1}, idSize
		if filled.Filtered {
			n += filterLengthSize + max(0, int(int16(be.Uint16(frame[n:]))))
		}
		start := n
		if frame[n]&0x80 != 0 {
			e.messages = int(be.Uint16(frame[n+1:]))
			n += wire.SubEntryHeaderSize - lengthSize
		}
		n += lengthSize + int(be.Uint32(frame[n:]))
		e.data = string(frame[start:n])
		entries, frame = append(entries, e), frame[n:]
	}
	if len(entries) != filled.Entries || len(entries) > window {
		t.Fatalf("%d entries were written and %d counted, in a window of %d", len(entries), filled.Entries, window)
	}
	return entries
}

func confirm(k *link, ids ...uint64) {
	var frame wire.IDs
	for _, id := range ids {
		frame = binary.BigEndian.AppendUint64(frame, id)
	}
	k.Confirm(frame)
}

func numbered(n int) []superstream.Message {
	msgs := make([]superstream.Message, n)
	for i := range msgs {
		msgs[i] = superstream.Message{Key: "c-" + strconv.Itoa(i), Body: make([]byte, 100)}
	}
	return msgs
}

func expectEmpty(t *testing.T, p *Producer) {
	t.Helper()
	for _, l := range p.layout.Load().all {
		if l.messages != 0 || l.bytes != 0 || l.loose != 0 || l.looseBytes != 0 || l.entries != 0 || l.head != l.tail {
			t.Errorf("left in the lane: %+v", l)
		}
	}
	if free := p.room.Available(); free != int64(p.cfg.BufferBytes) {
		t.Errorf("%d bytes of %d are free", free, p.cfg.BufferBytes)
	}
}

func TestEachMessageOfARunHasItsOwnResult(t *testing.T) {
	p, links := unwired(t, Config{}, 1)
	if _, err := p.SendBatch(t.Context(), numbered(6)); err != nil {
		t.Fatal(err)
	}
	k := links[0]
	sent := pull(t, k, conn.MinWindow, 1<<20)
	confirm(k, 1, 4, 4)
	if got := p.Status()[0].Buffered; got != 5 {
		t.Errorf("%d messages are buffered after the first was confirmed", got)
	}
	k = relink(k.lane)
	if again, want := pull(t, k, conn.MinWindow, 1<<20), []entry{sent[1], sent[2], sent[4], sent[5]}; !slices.Equal(again, want) {
		t.Errorf("sent again: %v, want %v", again, want)
	}
	refusal := errors.New("refused")
	k.Reject(2, refusal)
	k.Reject(5, refusal)
	confirm(k, 3, 6)
	if err := p.Flush(t.Context()); !errors.Is(err, refusal) || !strings.HasPrefix(err.Error(), "2 messages failed") {
		t.Errorf("Flush: %v", err)
	}
	expectEmpty(t, p)
}

// The broker here deduplicates, confirms out of order, and loses links.
func TestEveryMessageIsStoredOnceWhateverTheAnswers(t *testing.T) {
	for name, cfg := range map[string]Config{"plain": {}, "sub-entries": {SubEntrySize: 30}, "compressed": {SubEntrySize: 30, Compression: Snappy}} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(20) {
				playBroker(t, cfg, rand.New(rand.NewPCG(seed, 0)))
			}
		})
	}
}

func playBroker(t *testing.T, cfg Config, random *rand.Rand) {
	t.Helper()
	p, links := unwired(t, cfg, 1)
	var (
		k                = links[0]
		first            = map[uint64]entry{}
		owed, results    []uint64
		stored, accepted uint64
		callbacks        int
	)
	receive := func() {
		for _, e := range pull(t, k, conn.MinWindow+random.IntN(100), 1+random.IntN(50_000)) {
			if e.id > stored {
				if e.id != stored+uint64(e.messages) || e.messages > max(1, cfg.SubEntrySize) {
					t.Fatalf("%d messages with id %d follow id %d", e.messages, e.id, stored)
				}
				stored, first[e.id] = e.id, e
			} else if first[e.id] != e {
				t.Fatalf("entry %d changed when it was sent again", e.id)
			}
			owed = append(owed, e.id)
		}
	}
	for range 300 {
		var err error
		switch msg := (superstream.Message{Body: make([]byte, random.IntN(3000))}); random.IntN(8) {
		case 0, 1:
			var n int
			n, err = p.SendBatch(t.Context(), numbered(random.IntN(150)))
			accepted += uint64(n)
		case 2:
			if cfg.SubEntrySize == 0 && accepted > 2000 {
				msg.FilterValue = "eu"
			}
			err = p.Send(t.Context(), &msg)
			accepted++
		case 3:
			err = p.SendAsync(t.Context(), &msg, func(r Result) { results = append(results, r.Sequence) })
			accepted, callbacks = accepted+1, callbacks+1
		case 4, 5:
			receive()
		case 6:
			random.Shuffle(len(owed)/4, func(i, j int) { owed[i], owed[j] = owed[j], owed[i] })
			n := random.IntN(len(owed) + 1)
			confirm(k, owed[:n]...)
			owed = owed[n:]
		case 7:
			p.ticks.Add(1)
			if random.IntN(4) == 0 {
				k, owed = relink(k.lane), owed[:random.IntN(len(owed)+1)]
			}
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	for range accepted {
		receive()
		confirm(k, owed...)
		owed = nil
	}
	expectEmpty(t, p)
	err := p.Flush(t.Context())
	if err != nil || stored != accepted || len(results) != callbacks || !slices.IsSorted(results) {
		t.Fatalf("%d of %d messages are stored, and %d of %d callbacks ran: %v", stored, accepted, len(results), callbacks, err)
	}
}

func TestSendBatchStopsAtTheFirstRefusal(t *testing.T) {
	gone := errors.New("gone")
	for name, c := range map[string]struct {
		spoil func(*Producer, []superstream.Message)
		n     int
		want  error
	}{
		"too large":          {func(_ *Producer, m []superstream.Message) { m[70].Body = make([]byte, 2<<20) }, 70, ErrTooLarge},
		"a sequence":         {func(_ *Producer, m []superstream.Message) { m[3].Sequence = 1 }, 3, ErrSequence},
		"a closed producer":  {func(p *Producer, _ []superstream.Message) { p.closing.Store(true) }, 0, superstream.ErrClosed},
		"a failed partition": {func(p *Producer, m []superstream.Message) { m[5].Key, p.layout.Load().lanes[0].err = "hello2", gone }, 5, gone},
	} {
		t.Run(name, func(t *testing.T) {
			p, links := unwired(t, Config{}, 3)
			msgs := slices.Repeat([]superstream.Message{{Key: "hello1"}, {Key: "hello4"}}, 50)
			c.spoil(p, msgs)
			n, err := p.SendBatch(t.Context(), msgs)
			var left int
			for _, k := range links {
				for _, e := range pull(t, k, 100, 1<<20) {
					left++
					confirm(k, e.id)
				}
			}
			if n != c.n || left != c.n || !errors.Is(err, c.want) {
				t.Errorf("%d were accepted and %d left, want %d: %v", n, left, c.n, err)
			}
			expectEmpty(t, p)
		})
	}
}

func TestConcurrentBatchesLargerThanTheBuffer(t *testing.T) {
	p, links := unwired(t, Config{BufferBytes: 64 << 10}, 20)
	woken := make(chan struct{}, 1)
	for _, k := range links {
		k.wake = func() {
			select {
			case woken <- struct{}{}:
			default:
			}
		}
	}
	const senders, each = 4, 3000
	var group sync.WaitGroup
	for range senders {
		group.Go(func() {
			msgs := numbered(each)
			rand.Shuffle(each, func(i, j int) { msgs[i], msgs[j] = msgs[j], msgs[i] })
			msgs[7].Key, msgs[9].Properties = "", &superstream.Properties{Subject: "s"}
			if n, err := p.SendBatch(t.Context(), msgs); n != each || err != nil {
				t.Errorf("%d were accepted: %v", n, err)
			}
		})
	}
	for stored := 0; stored < senders*each; {
		<-woken
		for _, k := range links {
			for _, e := range pull(t, k, each, 1<<20) {
				stored++
				confirm(k, e.id)
			}
		}
	}
	group.Wait()
	expectEmpty(t, p)
}

// BenchmarkLane takes messages through sending, framing and confirming, 32,768 at a time.
func BenchmarkLane(b *testing.B) {
	each := func(send func(*Producer, context.Context, *superstream.Message) error) func(*Producer, []superstream.Message) error {
		return func(p *Producer, msgs []superstream.Message) error {
			for i := range msgs {
				if err := send(p, context.Background(), &msgs[i]); err != nil {
					return err
				}
			}
			return nil
		}
	}
	batch := func(p *Producer, msgs []superstream.Message) error {
		_, err := p.SendBatch(context.Background(), msgs)
		return err
	}
	async := func(p *Producer, ctx context.Context, msg *superstream.Message) error {
		return p.SendAsync(ctx, msg, func(Result) {})
	}
	for _, c := range []struct {
		call                     string
		send                     func(*Producer, []superstream.Message) error
		partitions, subEntrySize int
	}{
		{"Send", each((*Producer).Send), 3, 0},
		{"Send", each((*Producer).Send), 3, 100},
		{"Send", each((*Producer).Send), 300, 0},
		{"SendAsync", each(async), 3, 0},
		{"SendBatch", batch, 3, 0},
		{"SendBatch", batch, 3, 100},
		{"SendBatch", batch, 300, 0},
	} {
		b.Run(fmt.Sprintf("%s/partitions=%d/sub-entries=%d", c.call, c.partitions, c.subEntrySize), func(b *testing.B) {
			p, links := unwired(b, Config{SubEntrySize: c.subEntrySize}, c.partitions)
			msgs := numbered(1 << 10)
			var frame, ids []byte
			b.ReportAllocs()
			for sent := 0; sent < b.N; {
				for i := 0; i < 32 && sent < b.N; i++ {
					n := min(len(msgs), b.N-sent)
					if err := c.send(p, msgs[:n]); err != nil {
						b.Fatal(err)
					}
					sent += n
				}
				for _, k := range links {
					for l := k.lane; l.head < l.tail; k.Confirm(ids) {
						frame, _ = k.Fill(frame[:0], 10_000, 256<<10)
						ids = appendSentIDs(ids[:0], l)
					}
				}
			}
		})
	}
}

func appendSentIDs(ids []byte, l *lane) []byte {
	for at := l.head; at < l.sent; at += uint64(l.at(at).span) {
		last := l.at(at + uint64(l.at(at).span) - 1)
		id := last.id
		if l.packs {
			id = last.lastID()
		}
		for end := last.lastID(); id <= end; id++ {
			ids = binary.BigEndian.AppendUint64(ids, id)
		}
	}
	return ids
}
