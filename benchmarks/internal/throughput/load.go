package throughput

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warren/warren/benchmarks/internal/raw"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/superstream"
)

const (
	// A publishing run ends early at maxRunBytes, to spare the disk.
	maxRunBytes = 1 << 30
	// Consumers read storedMessages, or storedBytes if that is less.
	storedMessages = 2_000_000
	storedBytes    = 500 << 20
)

// load is the shape of some traffic.
type load struct {
	size, partitions int
	subEntries       bool
	keyed            bool // stored messages hold their keys
	// messages, if not zero, is how many to publish or store, however long it takes.
	messages int
}

// allowance says when a publishing run is over. It is safe for concurrent use.
type allowance struct {
	left atomic.Int64
	over atomic.Bool
}

func (l load) allowance(j rig.Job) *allowance {
	a := new(allowance)
	if l.messages > 0 {
		a.left.Store(int64(j.Scaled(l.messages)))
		return a
	}
	a.left.Store(int64(maxRunBytes / l.size))
	time.AfterFunc(j.Duration, func() { a.over.Store(true) })
	return a
}

// more takes n messages from the allowance, unless it was used up.
func (a *allowance) more(n int) bool { return !a.over.Load() && a.left.Add(int64(-n)) > int64(-n) }

func (l load) publish(ctx context.Context, c rig.Client, j rig.Job, m *meter) error {
	s, err := c.Producer(ctx, j.Name, rig.Sending{SubEntries: l.subEntries})
	if err != nil {
		return err
	}
	keys, bodies := rig.MakeKeys(), rig.MakeBodies(l.size)
	step := 64 // messages between looks at the allowance
	if l.size > 1000 {
		step = 1
	}
	var sent int
	m.start()
	for allowed := l.allowance(j); allowed.more(step); sent += step {
		for i := sent; i < sent+step; i++ {
			if err := s.Send(ctx, keys[i&(rig.KeyCount-1)], bodies[i&(len(bodies)-1)], nil); err != nil {
				return err
			}
		}
	}
	err = s.Flush(ctx)
	m.stop(int64(sent))
	return err
}

// publishBatches is publish with SendBatch, from one goroutine.
func (l load) publishBatches(ctx context.Context, w rig.Warren, j rig.Job, m *meter) error {
	p, err := w.NewProducer(ctx, j.Name, rig.Sending{SubEntries: l.subEntries})
	if err != nil {
		return err
	}
	keys, bodies := rig.MakeKeys(), rig.MakeBodies(l.size)
	batch := make([]superstream.Message, min(256, max(1, (1<<20)/l.size)))
	var sent int
	m.start()
	for allowed := l.allowance(j); allowed.more(len(batch)); sent += len(batch) {
		for i := range batch {
			batch[i].Key, batch[i].Body = keys[(sent+i)&(rig.KeyCount-1)], bodies[(sent+i)&(len(bodies)-1)]
		}
		if _, err := p.SendBatch(ctx, batch); err != nil {
			return err
		}
	}
	err = p.Flush(ctx)
	m.stop(int64(sent))
	return err
}

func (l load) publishRaw(ctx context.Context, j rig.Job, m *meter) error {
	links, err := j.Links(ctx, l.partitions)
	if err != nil {
		return err
	}
	defer links.Close()
	subEntry := 1
	if l.subEntries {
		subEntry = rig.SubEntrySize
	}
	publish, err := links.Publisher(rig.MakeBodies(l.size), subEntry)
	if err != nil {
		return err
	}
	m.start()
	n, err := publish(l.allowance(j).more)
	m.stop(n)
	return err
}

// fill stores the messages that all consumers of a scenario read. The raw
// client writes them, unless they are to be keyed.
func (l load) fill(ctx context.Context, s *rig.Stage) error {
	if err := s.CreateStream(ctx, l.partitions); err != nil {
		return err
	}
	if l.messages == 0 {
		l.messages = min(storedMessages, storedBytes/l.size)
	}
	write := l.publishRaw
	if l.keyed {
		write = connected(l.publish)
	}
	var m meter
	if err := write(ctx, s.Job, &m); err != nil {
		return err
	}
	return s.Survey(ctx, l.partitions, m.messages)
}

// consume reads all that is stored, again and again until the time is up.
func (l load) consume(ctx context.Context, c rig.Client, j rig.Job, m *meter) error {
	for m.elapsed < j.Duration {
		if err := l.readOnce(ctx, c, j, m, nil); err != nil {
			return err
		}
	}
	return nil
}

// readOnce subscribes and counts each partition's messages. If first is not
// nil, it is called with each partition's first one.
func (l load) readOnce(ctx context.Context, c rig.Client, j rig.Job, m *meter, first func()) error {
	tallies := make([]struct {
		messages, bytes int64
		_               [112]byte // partitions are handled on different cores
	}, l.partitions)
	var open atomic.Int64
	for _, n := range j.Stored.Counts {
		open.Add(min(n, 1))
	}
	ctx, finish := context.WithCancel(ctx)
	defer finish()
	start := sync.OnceFunc(m.start) // Every contender is timed from its first message, not from connecting.
	count := func(partition string, messages, bytes int64) {
		i := rig.PartitionIndex(partition)
		t := &tallies[i]
		t.messages += messages
		t.bytes += bytes
		if t.messages == messages {
			start()
			if first != nil {
				first()
			}
		}
		if t.messages == j.Stored.Counts[i] && open.Add(-1) == 0 {
			m.stop(j.Stored.Total())
			finish()
		}
	}
	var err error
	if w, ok := c.(rig.Warren); ok && j.Contender == rig.NameChunks {
		err = w.CountChunks(ctx, j.Name, count)
	} else {
		err = c.Consume(ctx, j.Name, rig.Reading{}, func(partition string, body []byte) { count(partition, 1, int64(len(body))) })
	}
	for i, want := range j.Stored.Counts {
		if t := tallies[i]; err == nil && (t.messages != want || t.bytes != want*int64(l.size)) {
			err = fmt.Errorf("partition %d holds %d messages of %d bytes, but %d with %d in all were handled", i, want, l.size, t.messages, t.bytes)
		}
	}
	return err
}

// consumeRaw counts the messages of each chunk by its header, and looks at none.
func (l load) consumeRaw(ctx context.Context, j rig.Job, m *meter) error {
	for m.elapsed < j.Duration {
		links, err := j.Links(ctx, l.partitions)
		if err != nil {
			return err
		}
		var total atomic.Int64
		start := sync.OnceFunc(m.start)
		err = links.Read(j.Stored.Ends, func(_ int, c raw.Chunk) error {
			start()
			total.Add(int64(c.Records))
			return nil
		})
		m.stop(total.Load())
		links.Close()
		if err != nil {
			return err
		}
		if total.Load() != j.Stored.Total() {
			return fmt.Errorf("%d messages are stored, but %d were read", j.Stored.Total(), total.Load())
		}
	}
	return nil
}

func (l load) publishing(name string, suites ...string) *Scenario {
	s := publishesTo(l.partitions, &Scenario{Name: name, Suites: suites, contenders: []contender{
		{rig.NameWarren, connected(l.publish)}, {rig.NameBatch, connected(l.publishBatches)}, {rig.NamePeer, connected(l.publish)}, {rig.NameCeiling, l.publishRaw},
	}})
	if l.subEntries {
		s.prepare = func(_ context.Context, s *rig.Stage) error {
			s.Note = "the peer has no sub-entries on super streams, so it sends plain ones"
			return nil
		}
	}
	return s
}

func (l load) consuming(name string, suites ...string) *Scenario {
	contenders := append(using(l.consume, rig.NameWarren, rig.NameChunks, rig.NamePeer), contender{rig.NameCeiling, l.consumeRaw})
	return &Scenario{Name: name, Suites: suites, prepare: l.fill, contenders: contenders}
}
