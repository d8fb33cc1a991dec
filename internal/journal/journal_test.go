package journal

import (
	"bytes"
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/engine"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func TestMain(m *testing.M) { testutil.Main(m) }

// owner is a term that notes the keys that it applies.
type owner struct {
	*Journal
	mu   sync.Mutex
	keys []string
}

func own(e *streamtest.Env) *owner {
	var salt int64
	e.Must(access.Pool(e.Cluster).AtLeader(e.Ctx, "in", conn.Tracking, func(a *conn.Attachment) (err error) {
		salt, err = note.KeepSalt(a, "g", 1)
		return err
	}))
	o := new(owner)
	o.Journal = New(Config{
		Of: Of{Stream: "in", Partition: "in", Group: "g"}, Cluster: e.Cluster, Share: 16 << 10,
		Settle: func(context.Context) error { return nil },
		Apply: func(_ context.Context, _ int64, entry *Entry, _ bool) error {
			o.mu.Lock()
			defer o.mu.Unlock()
			o.keys = append(o.keys, strings.Clone(entry.Message.Key))
			return nil
		},
	})
	o.Start(func(error) {})
	e.T.Cleanup(o.Close)
	_, err := o.Found(e.Ctx)
	e.Must(err)
	e.Must(o.Bind(e.Ctx, salt))
	return o
}

func (o *owner) send(ctx context.Context, key string, size int) error {
	if err := o.Append(ctx, AppendOutput(nil, 0, &engine.Prepared{Key: key, Encoded: make([]byte, size)}), note.Input{}); err != nil {
		return err
	}
	return o.Drain(ctx)
}

func TestAFormerOwnerThatWakesSendsNothing(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("in", 0)
	far := e.Proxied(superstream.Config{})
	former := own(far)
	e.Must(former.send(e.Ctx, "before", 1))
	far.Proxy.Hold(brokertest.ToClient) // It hears nothing of its successor.
	successor := own(e)
	e.Must(successor.send(e.Ctx, "successor's", 1))
	parts := e.Stored(successor.name).Len()
	late := testutil.Go(t, func(context.Context) error { return former.send(e.Ctx, "late", 100_000) })
	testutil.Eventually(t, "the late record", func() bool { return e.Stored(successor.name).Len() > parts })
	e.Must(successor.send(e.Ctx, "after", 1))
	far.Proxy.Release(brokertest.ToClient)
	streamtest.Fails(t, late.Wait(), consumer.ErrOwnershipLost)
	testutil.Equal(t, former.keys, "before")
	testutil.Equal(t, successor.keys, "before", "successor's", "after")
	// Whose part is the last decides which checkpoint the next owner starts from.
	testutil.Equal(t, slices.DeleteFunc(own(e).keys, func(key string) bool { return key == "before" }), "successor's", "after")
}

// Writers that overlap, give up halfway and send again still leave one list of whole records,
// which a reader finds from any place between two of them.
func TestEveryReaderFindsTheSameRecords(t *testing.T) {
	type part struct {
		header
		data []byte
	}
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var (
			log     []part
			unsent  [3][]part
			reader  = chain{keep: 4}
			records [][]byte
			places  = []position{{}}
			written = map[string]bool{}
		)
		for id := uint64(1); len(log) < 200; {
			queue := &unsent[random.IntN(len(unsent))]
			if len(*queue) == 0 || random.IntN(8) == 0 {
				*queue = nil
				var whole []byte
				for i, n, follows := 0, 1+random.IntN(3), reader.last; i < n; i, follows, id = i+1, id, id+1 {
					data := []byte{byte(id >> 8), byte(id)}
					*queue, whole = append(*queue, part{header{First: i == 0, Last: i == n-1, ID: id, Follows: follows}, data}), append(whole, data...)
				}
				written[string(whole)] = true
				continue
			}
			p := (*queue)[0]
			if random.IntN(5) > 0 {
				*queue = (*queue)[1:]
			}
			log = append(log, p)
			if counts, entries, err := reader.add(int64(len(log)-1), &p.header, p.data); err != nil {
				t.Fatal(err)
			} else if counts && p.Last {
				if !written[string(entries)] {
					t.Fatalf("seed %d: nobody has written the record %v, or it counts twice", seed, entries)
				}
				written[string(entries)], records, places = false, append(records, bytes.Clone(entries)), append(places, reader.whole)
			}
		}
		from := random.IntN(len(places))
		var found [][]byte
		for late, at := chainAt(places[from]), places[from].Next; at < int64(len(log)); at++ {
			if counts, entries, _ := late.add(at, &log[at].header, log[at].data); counts && log[at].Last {
				found = append(found, entries)
			}
		}
		if len(records) == 0 || !slices.EqualFunc(found, records[from:], bytes.Equal) {
			t.Fatalf("seed %d: from record %d of %d it finds %v", seed, from, len(records), found)
		}
	}
}

// stored is a part in format 1, with an input and an output.
const stored = "\x01\x01\x01" + "\x00\x00\x00\x00\x00\x00\x00\x02" + "\x00\x00\x00\x00\x00\x00\x00\x01" + head +
	"\x00\x00\x00\x00\x00\x00\x00\x09" + "\x00\x00\x00\x00\x00\x00\x00\x01" + head + "\x00\x00\x00\x00\x00\x00\x00\x08" + "\x00" +
	"\x01\x01\x04\x05\x06" + "\x02\x01\x07\x01k\x01f\x02mm" + "\x03\x00\x01c"

const head = "\x00\x00\x00\x00\x00\x00\x00\x03" + "\x00\x00\x00\x00\x00\x00\x00\x04" + "\x00\x00\x00\x00\x00\x00\x00\x05" + "\x00\x00\x00\x00\x00\x00\x00\x06" +
	"\x01" + "\x00\x00\x00\x00\x00\x00\x00\x0a" + "\x00\x00\x00\x00\x00\x00\x00\x0b" + "\x00\x00\x00\x00\x00\x00\x00\x0c" +
	"\x00\x00\x00\x00\x00\x00\x00\x0d" + "\x00\x00\x00\x00\x00\x00\x00\x0e" + "\x00\x00\x00\x00\x00\x00\x00\x0f" +
	"\x00\x00\x00\x00\x00\x00\x00\x10" + "\x00\x00\x00\x00\x00\x00\x00\x11" + "\x00\x00\x00\x00\x00\x00\x00\x12"

func TestTheFormat(t *testing.T) {
	at := Head{Salt: 3, Reached: note.Input{Offset: 4, Epoch: 5, Millis: 6}, Stateful: true}
	at.Saved = saved{Since: Link{10, 11}, Stream: 12, From: Link{13, 14}, Last: 15, Bytes: 16, Held: 17, Spare: 18}
	h := header{Format: format, First: true, Last: true, ID: 2, Follows: 1, Head: at, Checkpoint: position{Link{9, 1}, at}, Identity: 8}
	body := AppendOutput(AppendInput(h.appendTo(nil), at.Reached, true), 7, &engine.Prepared{Key: "k", Keyed: true, Filter: "f", Encoded: []byte("mm")})
	body = AppendChanges(body, []byte("c"))
	if read, _, err := parsePart([]byte(stored)); string(body) != stored || read != h || err != nil {
		t.Errorf("it writes %q, and reads %+v, %v", body, read, err)
	}
	if name := (Of{Partition: "orders-0", Group: "billing"}).Name(); name != "warren-journal.orders-0.billing.95afd25cfadd70b9" {
		t.Errorf("the name is %s", name)
	}
}

func FuzzPart(f *testing.F) {
	f.Add([]byte(stored))
	f.Add(appendPart(nil, header{Format: format}, bytes.Repeat(AppendInput(nil, note.Input{}, false), minPacked)))
	f.Fuzz(func(t *testing.T, body []byte) {
		h, entries, err := parsePart(body)
		if err == nil && h.Packed {
			entries, err = unpack(nil, entries)
		}
		for err == nil && len(entries) > 0 {
			var e Entry
			before := len(entries)
			if entries, err = e.Parse(entries); err == nil && len(entries) >= before {
				t.Fatal("an entry has no bytes")
			}
		}
	})
}

// A former owner can wake after its journal was deleted, and write to the one that has the name now.
func TestAPartOfAFormerJournalIsIgnored(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("in", 0)
		former := own(e)
		for _, key := range []string{"a", "b"} {
			e.Must(former.send(e.Ctx, key, 1))
			e.Must(former.Sync(e.Ctx))
		}
		former.Close()
		parts := e.Stored(former.name).All()
		e.Must(topology.Delete(e.Ctx, e.Cluster, former.name))
		e.Must(access.Pool(e.Cluster).AtLeader(e.Ctx, "in", conn.Tracking, func(a *conn.Attachment) error { return note.RenewSalt(e.Ctx, a, "g") }))

		killed, keys := own(e), []string{"1", "2", "3", "4", "5", "6"}
		for _, key := range keys {
			e.Must(killed.send(e.Ctx, key, 1))
		}
		killed.Close()
		e.Must(e.Producer(producer.Config{Stream: former.name}).SendWait(e.Ctx, superstream.Message{Body: parts[len(parts)-1].Body}))
		testutil.Equal(e.T, own(e).keys, keys...)
	})
}

// unread is a term that has written some parts, which the test gives to its reader.
func unread(e *streamtest.Env, parts uint64) *Journal {
	j := New(Config{
		Cluster: e.Cluster, Settle: func(context.Context) error { return nil },
		Apply: func(context.Context, int64, *Entry, bool) error { return nil },
	})
	e.T.Cleanup(j.Close)
	j.written += parts
	j.chain = chainAt(position{Link: Link{ID: j.firstID}})
	return j
}

func TestTheLostEndOfARecordIsNoticed(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		j := unread(e, 2)
		e.Must(j.take(note.Input{}, &header{First: true, ID: j.firstID + 1, Follows: j.firstID}, nil, true))
		if !j.vanished(j.written) {
			e.T.Error("the term would wait for ever for a part that was confirmed")
		}
	})
}

func TestSmallRecordsMoveTheCheckpointAheadOfRetention(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		const chunkHeader = 48
		entries := AppendOutput(AppendInput(nil, note.Input{}, false), 0, &engine.Prepared{})
		stored := int64(chunkHeader + len(new(header).appendTo(nil)) + len(entries))
		records := 2 * maxUnsettled / stored
		j := unread(e, uint64(records))
		for offset := range records {
			id := j.firstID + uint64(offset)
			e.Must(j.take(note.Input{Offset: offset}, &header{First: true, Last: true, ID: id + 1, Follows: id}, entries, true))
			if behind := (offset - j.checkpoint.Next) * stored; behind > maxUnsettled {
				e.T.Fatalf("the checkpoint is %d bytes behind", behind)
			}
		}
	})
}
