package fetch

import (
	"context"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/warren/warren/internal/amqp10"
	"github.com/warren/warren/internal/bufpool"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

type stored struct {
	wire.Chunk
	data []byte
}

// log is a Node in memory.
type log struct {
	roundTrip time.Duration
	ctx       context.Context

	mu     sync.Mutex
	chunks []stored
	next   int64
	subs   []*subscription
}

type subscription struct {
	l      *log
	sink   conn.Sink
	from   int64
	credit atomic.Int64
	closed atomic.Bool
	wake   chan struct{}
}

func entries(bodies ...string) (data []byte) {
	for _, body := range bodies {
		raw := amqp10.AppendPlain(nil, amqp10.Labels{}, []byte(body))
		if body == "malformed" {
			raw = []byte(body)
		}
		data = append(binary.BigEndian.AppendUint32(data, uint32(len(raw))), raw...)
	}
	return data
}

func (l *log) add(records int, data []byte) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.chunks = append(l.chunks, stored{wire.Chunk{User: data != nil, First: l.next, Records: int64(records), CRC: crc32.ChecksumIEEE(data), Size: len(data)}, data})
	l.next += int64(records)
	for _, s := range l.subs {
		signal(s.wake)
	}
}

func (l *log) write(bodies ...string) { l.add(len(bodies), entries(bodies...)) }

func (l *log) at(offset int64, user bool) (stored, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if i := slices.IndexFunc(l.chunks, func(c stored) bool { return c.End() > offset && (c.User || !user) }); i >= 0 {
		return l.chunks[i], true
	}
	return stored{}, false
}

func (l *log) Context() context.Context   { return l.ctx }
func (l *log) Sync(context.Context) error { return nil }

func (l *log) Subscribe(_ context.Context, from int64, _ map[string]string, sink conn.Sink) (Subscription, error) {
	s := &subscription{l: l, sink: sink, from: from, wake: make(chan struct{}, 1)}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.subs = append(l.subs, s)
	go s.send()
	return s, nil
}

func (s *subscription) Credit(n int) { s.credit.Add(int64(n)); signal(s.wake) }
func (s *subscription) Close()       { s.closed.Store(true); signal(s.wake) }

func (s *subscription) send() {
	for !s.closed.Load() && s.l.ctx.Err() == nil {
		c, ok := s.l.at(s.from, false)
		if !ok || s.credit.Load() == 0 {
			select {
			case <-s.wake:
			case <-s.l.ctx.Done():
			}
			continue
		}
		s.credit.Add(-1)
		s.from = c.End()
		if s.sink.Want(c.Chunk) {
			s.sink.Chunk(c.Chunk, &bufpool.Buffer{B: slices.Clip(slices.Clone(c.data))}, wire.Sum(0, c.data))
		}
	}
}

func (l *log) RoundTrip() time.Duration { return l.roundTrip }

func (l *log) Stats(context.Context) (wire.Stats, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.chunks) == 0 {
		return wire.Stats{First: -1, Last: -1, Committed: -1}, nil
	}
	last := l.chunks[len(l.chunks)-1].First
	return wire.Stats{First: l.chunks[0].First, Last: last, Committed: last}, nil
}

func (l *log) Peek(ctx context.Context, at wire.OffsetSpec) (wire.Chunk, bool, error) {
	if stats, _ := l.Stats(ctx); at.Type == wire.OffsetLast {
		at.Value = stats.Last
	}
	c, ok := l.at(at.Value, true)
	return c.Chunk, ok, nil
}

func (l *log) AskLeader(ctx context.Context, at wire.OffsetSpec) (conn.Bounds, error) {
	stats, _ := l.Stats(ctx)
	chunk, found, err := l.Peek(ctx, at)
	return conn.Bounds{First: max(stats.First, 0), LastChunk: stats.Last, Found: found, Chunk: chunk}, err
}

func inBubble(t *testing.T, test func(*testing.T, *log)) {
	synctest.Test(t, func(t *testing.T) { test(t, &log{ctx: t.Context()}) })
}

func feed(share int64, from Start) *Reader {
	cfg := Config{Partition: "s", Share: new(atomic.Int64), End: NoEnd}
	cfg.Share.Store(share)
	return New(cfg, from).Reader()
}

func (l *log) read(t *testing.T, share int64, from Start) *Reader {
	r := feed(share, from)
	if err := r.Attach(l.ctx, l); err != nil {
		t.Fatal(err)
	}
	go func() { _ = r.Tend(l.ctx, l) }()
	return r
}

// drain takes all that comes, and describes it.
func drain(r *Reader) (string, error) {
	var got []string
	for synctest.Wait(); r.Ready(); synctest.Wait() {
		b, err := r.Next(2)
		switch {
		case err != nil:
			return strings.Join(got, " "), err
		case b.Gap != nil:
			got = append(got, "gap")
		case b.Malformed != nil:
			got = append(got, "bad")
		default:
			for _, d := range b.Messages {
				got = append(got, string(d.Body[:1]))
			}
		}
		r.Release(b.Cost)
	}
	return strings.Join(got, " "), nil
}

func want(t *testing.T, r *Reader, text string) {
	t.Helper()
	if got, err := drain(r); got != text || err != nil || r.Buffered() != 0 {
		t.Fatalf("got %q and error %v with %d bytes held, want %q", got, err, r.Buffered(), text)
	}
}

func TestGapsAndMalformedMessagesKeepTheirPlace(t *testing.T) {
	inBubble(t, func(t *testing.T, l *log) {
		l.write("a", "b", "c", "malformed", "d")
		l.add(1, nil) // The broker's own entry is no gap.
		l.write("e")
		l.next += 10
		l.write("f")
		want(t, l.read(t, 1<<20, Start{Next: 1}), "b c bad d e gap f")
	})
}

func TestChunksThatOutgrowTheirCreditStayInTheShare(t *testing.T) {
	inBubble(t, func(t *testing.T, l *log) {
		const share, size = 64 << 10, 20 << 10
		r := l.read(t, share, Start{})
		for range 50 {
			l.write("s")
		}
		want(t, r, strings.TrimSpace(strings.Repeat("s ", 50)))
		for range 20 {
			l.write(strings.Repeat("L", size))
		}
		synctest.Wait()
		if held := r.Buffered(); held < size || held > share+size+1000 {
			t.Fatalf("%d bytes are buffered", held)
		}
		want(t, r, strings.TrimSpace(strings.Repeat("L ", 20)))
	})
}

func TestReadingAheadFollowsTheLinksDelay(t *testing.T) {
	const share, size = 1 << 20, 10 << 10
	for roundTrip, ahead := range map[time.Duration]int{0: share / 4, longLink / 3: share / 2, time.Second: share} {
		inBubble(t, func(t *testing.T, l *log) {
			l.roundTrip = roundTrip
			for range 200 {
				l.write(strings.Repeat("m", size))
			}
			r := l.read(t, share, Start{})
			synctest.Wait()
			if held := r.Buffered(); held < ahead*9/10 || held > ahead+2*size {
				t.Errorf("with a round trip of %v, %d bytes are buffered, want about %d", roundTrip, held, ahead)
			}
			want(t, r, strings.TrimSpace(strings.Repeat("m ", 200)))
		})
	}
}

func TestASubEntryWaitsForRoomToInflate(t *testing.T) {
	inBubble(t, func(t *testing.T, l *log) {
		var data []byte
		for _, letter := range "abc" {
			data, _ = wire.AppendSubEntry(data, wire.Gzip, 1, entries(strings.Repeat(string(letter), 40<<10)))
		}
		l.add(3, data)
		r := l.read(t, 64<<10, Start{})
		synctest.Wait()
		r.Ready()
		first, _ := r.Next(10)
		if len(first.Messages) != 1 || r.Ready() || r.Buffered() < 40<<10 {
			t.Fatalf("%d messages were inflated, and %d bytes are charged", len(first.Messages), r.Buffered())
		}
		r.Release(first.Cost)
		want(t, r, "b c")
	})
}

func TestAQuietSubscriptionIsRenewed(t *testing.T) {
	inBubble(t, func(t *testing.T, l *log) {
		r := l.read(t, 1<<20, Start{})
		l.subs[0].Close()
		l.write("a")
		want(t, r, "")
		time.Sleep(2*checkEvery + time.Millisecond)
		want(t, r, "a")
	})
}

func TestAnotherStreamOfTheSameNameIsRefused(t *testing.T) {
	inBubble(t, func(t *testing.T, l *log) {
		l.write("a", "b")
		r := feed(1<<20, Start{})
		if err := r.Attach(l.ctx, l); err != nil {
			t.Fatal(err)
		}
		want(t, r, "a b")
		other := &log{ctx: l.ctx}
		other.write("x", "y")
		other.write("z")
		for _, err := range []error{r.Attach(l.ctx, other), feed(1<<20, Start{Next: 9, MustExist: true}).Attach(l.ctx, other)} {
			if !errors.Is(err, ErrOutOfRange) {
				t.Errorf("got %v", err)
			}
		}
	})
}

func TestADamagedChunkEndsTheFeedAfterWhatCameBefore(t *testing.T) {
	inBubble(t, func(t *testing.T, l *log) {
		l.write("a")
		l.write("b")
		l.chunks[1].CRC++
		if got, err := drain(l.read(t, 1<<20, Start{})); got != "a" || !errors.Is(err, superstream.ErrCorrupt) {
			t.Errorf("got %q and error %v", got, err)
		}
	})
}
