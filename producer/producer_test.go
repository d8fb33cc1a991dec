package producer_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func TestMain(m *testing.M) { testutil.Main(m) }

type message = superstream.Message

// results counts the results of numbered messages.
type results struct {
	mu    sync.Mutex
	byNum map[int][]producer.Result
}

func (r *results) send(e *streamtest.Env, p *producer.Producer, from, to int) {
	e.T.Helper()
	for n := from; n < to; n++ {
		e.Must(p.SendAsync(e.Ctx, streamtest.Numbered(n), func(result producer.Result) {
			r.mu.Lock()
			defer r.mu.Unlock()
			if r.byNum == nil {
				r.byNum = map[int][]producer.Result{}
			}
			r.byNum[n] = append(r.byNum[n], result)
		}))
	}
}

// each checks that n messages have one result each, whose error is of a kind, or nil.
func (r *results) each(t *testing.T, n int, kind error) {
	t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	for i := range n {
		if got := r.byNum[i]; len(got) != 1 || !errors.Is(got[0].Err, kind) {
			t.Fatalf("message %d has results %+v, want one with error %v", i, got, kind)
		}
	}
}

func buffered(p *producer.Producer) (messages, size int) {
	for _, s := range p.Status() {
		messages, size = messages+s.Buffered, size+s.BufferedBytes
	}
	return messages, size
}

func TestEachMessageIsStoredAndConfirmedOnce(t *testing.T) {
	for _, cfg := range []producer.Config{
		{}, {NoDeduplication: true}, {SubEntrySize: 1}, {SubEntrySize: 65535}, {BufferBytes: 4096, SubEntrySize: 100},
		{Compression: producer.Gzip}, {Compression: producer.Snappy}, {Compression: producer.LZ4}, {Compression: producer.Zstd},
	} {
		t.Run(fmt.Sprint(cfg.NoDeduplication, cfg.SubEntrySize, cfg.Compression), func(t *testing.T) {
			e := streamtest.Shared(t)
			e.Declare("s", 3)
			cfg.Stream = "s"
			p := e.Producer(cfg)
			var got results
			got.send(e, p, 0, 3000)
			e.Must(p.Close(e.Ctx))
			got.each(t, 3000, nil)
			log := e.Stored("s")
			log.Exactly(t, 0, 3000)
			for _, d := range log.All() {
				key, _ := d.Key()
				if want := "s-" + strconv.Itoa(partition.Index(key, 3)); d.Partition != want || got.byNum[streamtest.Number(d)][0].Partition != want {
					t.Fatalf("key %q is in %s, want %s", key, d.Partition, want)
				}
			}
			streamtest.Fails(t, p.Send(e.Ctx, message{}), superstream.ErrClosed)
		})
	}
}

func TestGoroutinesShareAProducer(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 3)
	p := e.Producer(producer.Config{Stream: "s", BufferBytes: 8192})
	var senders sync.WaitGroup
	const n = 60 * streamtest.Keys
	for key := range streamtest.Keys {
		senders.Go(func() {
			for i := key; i < n; i += streamtest.Keys {
				if err := []func(context.Context, message) error{p.Send, p.SendWait}[key%2](e.Ctx, streamtest.Numbered(i)); err != nil {
					t.Error(err)
				}
			}
		})
	}
	senders.Wait()
	e.Must(p.Flush(e.Ctx))
	e.Stored("s").Exactly(t, 0, n)
}

func TestDefaultProducersDoNotDeduplicateEachOther(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	a, b := e.Producer(producer.Config{Stream: "s"}), e.With(superstream.Config{}).Producer(producer.Config{Stream: "s"})
	for n := range 20 {
		e.Must([]*producer.Producer{a, b}[n%2].SendWait(e.Ctx, streamtest.Numbered(n)))
	}
	e.Must(errors.Join(a.Close(e.Ctx), b.Close(e.Ctx)))
	for n := 20; n < 30; n++ { // These reuse the names of closed ones.
		e.Fill("s", n, n+1)
	}
	e.Stored("s").Exactly(t, 0, 30)
}

func TestRouting(t *testing.T) {
	e := streamtest.Shared(t)
	e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "s", BindingKeys: []string{"eu", "us", "ap"}}))
	counts := func() (n [3]int) {
		for _, d := range e.Stored("s").All() {
			n[slices.Index([]string{"s-eu", "s-us", "s-ap"}, d.Partition)]++
		}
		return n
	}
	spread := e.Producer(producer.Config{Stream: "s"})
	for range 30 {
		e.Must(spread.SendWait(e.Ctx, message{}))
	}
	byKey := e.Producer(producer.Config{Stream: "s", Routing: partition.BindingKey()})
	e.Must(byKey.SendWait(e.Ctx, message{Key: "us"}))
	streamtest.Fails(t, byKey.Send(e.Ctx, message{Key: "mars"}), partition.ErrUnroutable, `"mars"`)
	streamtest.Fails(t, byKey.Send(e.Ctx, message{}), partition.ErrUnroutable, "no key")

	var chosen []int
	own := e.Producer(producer.Config{Stream: "s", Routing: func(context.Context, message, partition.Layout) ([]int, error) { return chosen, nil }})
	streamtest.Fails(t, own.Send(e.Ctx, message{}), partition.ErrUnroutable, "no partition")
	chosen = []int{3}
	streamtest.Fails(t, own.Send(e.Ctx, message{}), partition.ErrUnroutable, "3 of 3")
	chosen = []int{1, 2}
	e.Must(own.SendWait(e.Ctx, message{}))
	if counts() != [3]int{10, 12, 11} {
		t.Errorf("the partitions hold %v", counts())
	}
}

func TestFramesAreSplitAndAnOversizeMessageFailsAlone(t *testing.T) {
	for _, cfg := range []producer.Config{{Stream: "s"}, {Stream: "s", Compression: producer.Gzip}} {
		t.Run(cfg.Compression.String(), func(t *testing.T) {
			e := streamtest.Shared(t)
			e.Declare("s", 0)
			p := e.Producer(cfg)
			e.Send(p, 0, 5000)
			large := bytes.Repeat([]byte("x"), 1<<20-64)
			e.Must(p.Send(e.Ctx, message{Body: large}))
			streamtest.Fails(t, p.Send(e.Ctx, message{Body: make([]byte, 1<<20)}), producer.ErrTooLarge, "frame_max")
			e.Must(p.Send(e.Ctx, message{Body: large}))
			e.Must(p.Flush(e.Ctx))
			if all := e.Stored("s").All(); len(all) != 5002 || !bytes.Equal(all[5001].Body, large) {
				t.Errorf("%d messages are stored", len(all))
			}
		})
	}
}

func TestBadMessagesAreRefused(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 2)
	p := e.Producer(producer.Config{Stream: "s", BufferBytes: 4096})
	streamtest.Fails(t, p.Send(e.Ctx, message{Body: make([]byte, 5000)}), producer.ErrTooLarge, "BufferBytes")
	streamtest.Fails(t, p.Send(e.Ctx, message{Properties: &superstream.Properties{Headers: map[string]any{"c": make(chan int)}}}), producer.ErrInvalidMessage, "Headers", "chan int")
	streamtest.Fails(t, p.Send(e.Ctx, message{FilterValue: strings.Repeat("x", 256)}), producer.ErrInvalidMessage, "255")
	streamtest.Fails(t, p.Send(e.Ctx, message{Key: "k", Sequence: 1}), producer.ErrSequence, "Name")
	packing := e.Producer(producer.Config{Stream: "s", SubEntrySize: 10})
	streamtest.Fails(t, packing.Send(e.Ctx, message{FilterValue: "a"}), producer.ErrInvalidMessage, "sub-entries")
	e.Must(p.SendWait(e.Ctx, streamtest.Numbered(0)))
	e.Stored("s").Exactly(t, 0, 1)
}

func TestNewNamesWhatIsWrong(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 2)
	open := func(e *streamtest.Env, cfg producer.Config) error {
		_, err := producer.New(e.Ctx, e.Cluster, cfg)
		return err
	}
	streamtest.Fails(t, open(e, producer.Config{Stream: "missing"}), superstream.ErrNotFound, `"missing"`)
	for field, cfg := range map[string]producer.Config{
		"Name has 256 bytes": {Name: strings.Repeat("é", 128)}, "NoDeduplication": {Name: "n", NoDeduplication: true},
		"BufferBytes": {BufferBytes: -1}, "SubEntrySize": {SubEntrySize: 65536}, "Compression": {Compression: 9},
	} {
		cfg.Stream = "s"
		streamtest.Fails(t, open(e, cfg), superstream.ErrConfig, field)
	}

	as := func(p brokertest.Permissions) *streamtest.Env {
		user, err := e.Broker.AddUser(e.Ctx, p)
		e.Must(err)
		return e.With(superstream.Config{URLs: []string{user.URL}})
	}
	streamtest.Fails(t, open(as(brokertest.Permissions{Read: ".*"}), producer.Config{Stream: "s"}), superstream.ErrAccessRefused, "write permission")
	writer := as(brokertest.Permissions{Write: ".*"})
	streamtest.Fails(t, open(writer, producer.Config{Stream: "s", Name: "n"}), superstream.ErrAccessRefused, "read permission")
	writer.Fill("s", 0, 5)
	e.Stored("s").Exactly(t, 0, 5)
}

func TestOneBudgetBoundsManyPartitions(t *testing.T) {
	e := streamtest.Shared(t)
	const partitions = 200
	e.Declare("s", partitions)
	behind := e.Proxied(superstream.Config{Timeout: time.Minute, Heartbeat: time.Minute})
	const budget = 256 << 10
	p := behind.Producer(producer.Config{Stream: "s", BufferBytes: budget})
	if links := behind.Proxy.Links(); links > 5 {
		t.Errorf("%d connections for %d partitions", links, partitions)
	}
	behind.Proxy.Hold(brokertest.ToClient)
	var sent, confirmed atomic.Int64
	for p.TrySend(e.Ctx, message{Body: make([]byte, 100)}, func(r producer.Result) {
		if r.Err == nil {
			confirmed.Add(1)
		}
	}) == nil {
		if sent.Add(1) > budget/100 {
			t.Fatal("the buffer took more than its budget")
		}
	}
	if _, size := buffered(p); size > budget || size < budget*9/10 {
		t.Errorf("the buffer holds %d of %d bytes", size, budget)
	}
	streamtest.Fails(t, p.TrySend(e.Ctx, message{Body: make([]byte, 100)}, nil), producer.ErrBufferFull)
	streamtest.Fails(t, p.Send(e.Within(20*time.Millisecond), message{Body: make([]byte, 100)}), context.DeadlineExceeded, "room")
	streamtest.Fails(t, p.Flush(e.Within(20*time.Millisecond)), context.DeadlineExceeded)
	behind.Proxy.Release(brokertest.ToClient)
	e.Must(p.Flush(e.Ctx))
	if confirmed.Load() != sent.Load() {
		t.Errorf("%d of %d confirmed", confirmed.Load(), sent.Load())
	}
}

func TestNamedProducerStoresEachInputOnce(t *testing.T) {
	for _, subEntrySize := range []int{0, 7} {
		t.Run(fmt.Sprint("sub-entries of ", subEntrySize), func(t *testing.T) {
			e := streamtest.Shared(t)
			e.Declare("s", 3)
			run := func(to int, keep func(message) bool) (duplicates int) {
				p := e.Producer(producer.Config{Stream: "s", Name: "import", SubEntrySize: subEntrySize})
				for n := range to {
					msg := streamtest.Numbered(n)
					msg.Sequence = uint64(n + 1)
					if keep(msg) {
						e.Must(p.SendAsync(e.Ctx, msg, func(r producer.Result) {
							if r.Duplicate {
								duplicates++
							}
						}))
					}
				}
				e.Must(p.Close(e.Ctx))
				return duplicates
			}
			// The first run dies with each partition at another point.
			run(900, func(m message) bool { return int(m.Sequence) <= 300*(1+partition.Index(m.Key, 3)) })
			stored := e.Stored("s").Len()
			if skipped := run(1000, func(message) bool { return true }); skipped != stored {
				t.Errorf("skipped %d, and %d were stored", skipped, stored)
			}
			e.Stored("s").Exactly(t, 0, 1000)
		})
	}
}

func TestSequenceRules(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 2)
	p := e.Producer(producer.Config{Stream: "s", Name: "n"})
	e.Must(p.SendWait(e.Ctx, message{Key: "k", Sequence: 5}))
	streamtest.Fails(t, p.Send(e.Ctx, message{Key: "k", Sequence: 5}), producer.ErrSequence, "must rise")
	streamtest.Fails(t, p.Send(e.Ctx, message{Key: "k"}), producer.ErrSequence, "all or to none")
	streamtest.Fails(t, p.Send(e.Ctx, message{Sequence: 6}), partition.ErrUnroutable, "no key")
	_, err := producer.New(e.Ctx, e.Cluster, producer.Config{Stream: "s", Name: "n"})
	streamtest.Fails(t, err, superstream.ErrConfig, "in use")
	e.Must(p.Close(e.Ctx))

	// Without sequences, a name numbers on from what is stored.
	e.Must(e.Producer(producer.Config{Stream: "s", Name: "n"}).SendWait(e.Ctx, message{Key: "k"}))
	if n := e.Stored("s").Len(); n != 2 {
		t.Errorf("%d messages are stored", n)
	}
}

func TestMiddlewareAndTheConfirmedHook(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 0)
	var confirmed, stored, refused int
	errEmpty := errors.New("empty")
	hooked := e.With(superstream.Config{Hooks: superstream.Hooks{Confirmed: func(c superstream.ConfirmEvent) { confirmed += c.Messages }}})
	p := hooked.Producer(producer.Config{Stream: "s", Middleware: []producer.Middleware{
		func(_ context.Context, m *message) (func(producer.Result), error) {
			m.Properties = &superstream.Properties{Subject: "stamped"}
			return func(r producer.Result) { *map[bool]*int{true: &stored, false: &refused}[r.Err == nil]++ }, nil
		},
		func(_ context.Context, m *message) (func(producer.Result), error) {
			return nil, map[bool]error{true: errEmpty}[len(m.Body) == 0]
		},
	}})
	streamtest.Fails(t, p.Send(e.Ctx, message{}), errEmpty)
	e.Send(p, 0, 10)
	e.Must(p.Flush(e.Ctx))
	properties, err := e.Stored("s").All()[9].Properties()
	e.Must(err)
	if properties.Subject != "stamped" || confirmed != 10 || stored != 10 || refused != 1 {
		t.Errorf("subject %q; %d confirmed, %d stored and %d refused", properties.Subject, confirmed, stored, refused)
	}
}
