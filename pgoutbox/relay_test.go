//go:build unix

package pgoutbox_test

import (
	"context"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/pgtest"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/pgoutbox"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func TestABatchThatWasStoredAndNotDeletedIsStoredOnce(t *testing.T) {
	s := newShop(t)
	s.strand(0, 100)
	s.add(100, 10_000)
	s.drain()
	s.Stored("s").Exactly(t, 0, 10_000)
}

func TestABatchIsStoredOnceThoughTheStreamGrowsBeforeItsReplay(t *testing.T) {
	s := newShop(t)
	s.strand(0, 300)
	s.Must(s.Fake.AddPartition("s", "s-3", "3"))
	s.add(300, 600)
	s.drain()
	s.Stored("s").Exactly(t, 0, 600)
	if s.Stored("s-3").Len() == 0 {
		t.Error("the added partition has no message")
	}
}

func TestNewMessagesNeverPassForStored(t *testing.T) {
	for name, sql := range map[string]string{
		"both tables are made again":        `DROP TABLE warren_outbox, warren_outbox_relays`,
		"the messages' table is made again": `DROP TABLE warren_outbox`,
		"its ids start again":               `TRUNCATE warren_outbox RESTART IDENTITY`,
		"the relays' table is made again":   `DELETE FROM warren_outbox; DROP TABLE warren_outbox_relays`,
		"the database has gone back":        `DELETE FROM warren_outbox; UPDATE warren_outbox_relays SET base = 0, ids = '{}', tokens = '{}'`,
	} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			s.strand(0, 100)
			s.exec(sql)
			s.Must(s.outbox.CreateTable(s.Ctx))
			s.add(100, 200)
			s.drain()
			s.Stored("s").Exactly(t, 0, 200)
		})
	}
}

func TestARelayGoesOnAboveSequencesFromAFasterClock(t *testing.T) {
	s := newShop(t)
	s.exec(`INSERT INTO warren_outbox_relays (stream, format, producer) VALUES ('s', 1, 'name')`)
	p := s.Producer(producer.Config{Stream: "s", Name: "name"})
	first := streamtest.Numbered(0)
	first.Sequence = 1 << 59
	s.Must(p.Send(s.Ctx, first))
	s.Must(p.Close(s.Ctx))
	s.add(1, 100)
	s.drain()
	s.Stored("s").Exactly(t, 0, 100)
}

func TestARunningRelayOutlastsItsStreamAndItsTables(t *testing.T) {
	s := newShop(t)
	relay := s.relay()
	s.add(0, 100)
	s.awaitEmpty()
	s.Must(topology.Delete(s.Ctx, s.Cluster, "s"))
	s.Declare("s", 3)
	s.add(100, 200)
	s.awaitEmpty()
	s.exec(`TRUNCATE warren_outbox_relays, warren_outbox RESTART IDENTITY`)
	s.add(200, 300)
	s.awaitEmpty()
	s.stop(relay)
	s.Stored("s").Exactly(t, 100, 300)
}

func TestARelayOutlastsTheDatabaseAndTheBroker(t *testing.T) {
	e := onFake(t)
	server, err := pgtest.New(e.Ctx)
	e.Must(err)
	t.Cleanup(server.Close)
	s := shopOn(e, server.URL)
	relays := []*testutil.Task{s.relay(), s.relay()} // They share a cluster handle.
	s.add(0, 100)
	s.awaitEmpty()
	node := s.Fake.Nodes()[0]
	node.Kill()
	s.add(100, 200)
	s.await("a batch", `SELECT cardinality(ids) > 0 FROM warren_outbox_relays`)
	s.Must(server.Down(s.Ctx))
	node.Start()
	s.Must(server.Up(s.Ctx))
	s.pool.Reset()
	s.add(200, 300)
	s.awaitEmpty()
	for _, relay := range relays {
		s.stop(relay)
	}
	s.Stored("s").Exactly(t, 0, 300)
}

func TestAStoppedRelayIsReplacedBeforeItsLeaseEnds(t *testing.T) {
	s := newShop(t)
	s.use(pgoutbox.Config{Stream: "s", Lease: 10 * testutil.Patience})
	for n := range 2 {
		s.add(n, n+1)
		s.drain()
	}
	s.Stored("s").Exactly(t, 0, 2)
}

func TestARelayEndsWithItsClusterHandle(t *testing.T) {
	s := newShop(t)
	relay := s.relay()
	s.add(0, 1)
	s.awaitEmpty()
	s.Cluster.Close()
	testutil.Fails(t, relay.Wait(), superstream.ErrClosed)
}

// stalling is a connection whose writes wait while a lock is held.
type stalling struct {
	net.Conn
	lock    *sync.RWMutex
	written *atomic.Int64
}

func (c stalling) Write(p []byte) (int, error) {
	c.lock.RLock()
	defer c.lock.RUnlock()
	defer c.written.Add(int64(len(p)))
	return c.Conn.Write(p)
}

// stallingRelay runs a relay that cannot write to the broker while stall is locked.
func (s *shop) stallingRelay(stall *sync.RWMutex, written *atomic.Int64) *testutil.Task {
	slow := *s
	var urls []string
	dial := new(net.Dialer).DialContext
	if s.Fake != nil {
		urls, dial = s.Fake.URLs(), s.Fake.Dial
	}
	slow.Env = s.With(superstream.Config{URLs: urls, Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		c, err := dial(ctx, network, address)
		if err != nil {
			return nil, err
		}
		return stalling{c, stall, written}, nil
	}})
	return slow.relay()
}

func TestAFormerRelaysLateBatchDoesNoHarm(t *testing.T) {
	s := newShop(t)
	var (
		stall   sync.RWMutex
		written atomic.Int64
	)
	former := s.stallingRelay(&stall, &written)
	s.add(0, 100)
	s.awaitEmpty()
	stall.Lock()
	resume := sync.OnceFunc(stall.Unlock)
	defer resume()
	s.add(100, 1100)
	s.await("the former relay's batch", `SELECT cardinality(ids) > 0 FROM warren_outbox_relays`)
	s.add(1100, 1200)
	s.drain()
	s.add(1200, 1300)
	before := written.Load()
	resume()
	s.awaitEmpty()
	s.stop(former)
	s.Stored("s").Exactly(t, 0, 1300)
	if late := written.Load() - before; late < 1100*30 {
		t.Errorf("the former relay wrote only %d bytes, so its late batch was not among them", late)
	}
}

func TestAFormerRelaysLateBatchIsStoredOnceThoughItsSuccessorSawAGrowth(t *testing.T) {
	// The key leaves its partition, so no later sequence there hides the late batch.
	moving := superstream.Message{Key: "k"}
	for partition.Index(moving.Key, 4) != 3 {
		moving.Key += "k"
	}
	for name, earlier := range map[string]int{"its first batch": 0, "a later batch": 1} {
		t.Run(name, func(t *testing.T) {
			s := newShop(t)
			var stall sync.RWMutex
			former := s.stallingRelay(&stall, new(atomic.Int64))
			s.Must(s.commit(slices.Repeat([]superstream.Message{moving}, earlier)...))
			s.awaitEmpty()
			s.await("the former relay to lead", `EXISTS (SELECT FROM warren_outbox_relays WHERE base > 0)`)
			stall.Lock()
			resume := sync.OnceFunc(stall.Unlock)
			defer resume()
			s.Must(s.commit(slices.Repeat([]superstream.Message{moving}, 100)...))
			s.await("the former relay's batch", `SELECT cardinality(ids) > 0 FROM warren_outbox_relays`)
			s.Must(s.Fake.AddPartition("s", "s-3", "3"))
			s.drain()

			resume()
			s.Must(s.commit(moving)) // The former relay takes this one only after its late batch.
			s.awaitEmpty()
			s.stop(former)
			if stored := s.Stored("s").Len(); stored != earlier+101 {
				t.Errorf("%d messages are stored, want %d", stored, earlier+101)
			}
			if s.Stored("s-3").Len() == 0 {
				t.Error("the added partition has no message")
			}
		})
	}
}

func TestARowThatTheBrokerCannotTakeIsNamedAndKept(t *testing.T) {
	s := newShop(t)
	s.use(pgoutbox.Config{Stream: "s", MaxMessageBytes: 8 << 20})
	s.add(0, 10)
	s.Must(s.commit(superstream.Message{Key: "k0", Body: make([]byte, 2<<20)}))
	s.add(10, 200)
	for range 2 {
		testutil.Fails(t, s.relay().Wait(), producer.ErrTooLarge, "id 11 ", "delete it", "frame_max")
	}
	s.exec(`DELETE FROM warren_outbox WHERE id = 11`)
	s.drain()
	s.Stored("s").Exactly(t, 0, 200)
}

func TestABatchIsBoundedInBytesAndToItsStream(t *testing.T) {
	s := newShop(t)
	s.Declare("other", 0)
	s.add(0, 10)
	s.exec(`CREATE TABLE sizes (n int);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO sizes VALUES (cardinality(NEW.ids)); RETURN NEW; END';
		CREATE TRIGGER note AFTER UPDATE ON warren_outbox_relays FOR EACH ROW EXECUTE FUNCTION note()`)
	s.use(pgoutbox.Config{Stream: "other"})
	for range 12 {
		s.Must(s.commit(superstream.Message{Key: "k", Body: make([]byte, 900_000)}))
	}
	relay := s.relay()
	s.await("its own rows to go", `SELECT count(*) = 10 FROM warren_outbox`)
	s.stop(relay)
	testutil.Equal(t, []int{s.Stored("other").Len(), s.Stored("s").Len(), s.number(`SELECT max(n) FROM sizes`)}, 12, 0, 5)
}
