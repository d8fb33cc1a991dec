package admin_test

import (
	"context"
	"slices"
	"testing"
	"time"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/notebook"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func deleteGroup(e *streamtest.Env) error {
	client, err := admin.New(e.Cluster, admin.Config{})
	e.Must(err)
	return client.DeleteGroup(e.Ctx, "s", "g")
}

func copyAll(e *streamtest.Env, start consumer.Position) {
	p, err := pipeline.New(e.Cluster, pipeline.Config{From: consumer.Config{Stream: "s", Group: "g", Start: start, StopAtEnd: true}, To: producer.Config{Stream: "out"}})
	e.Must(err)
	e.Must(p.Run(e.Ctx, pipeline.Copy))
}

func TestADeletedGroupStartsAfresh(t *testing.T) {
	streamtest.Fake(t, 3, func(e *streamtest.Env) {
		e.Declare("s", 2)
		e.Fill("s", 0, 50)
		cfg := consumer.Config{Stream: "s", Group: "g"}
		e.Read(cfg).Exactly(e.T, 0, 50)
		e.Must(deleteGroup(e))
		e.Must(deleteGroup(e))
		if lag := e.Lag("s", "g"); lag[0].Stored || lag[0].Lag+lag[1].Lag != 50 {
			e.T.Errorf("the lag is %+v", lag)
		}
		// A member that commits nothing must not leave the group past any message.
		manual := e.Start(consumer.Config{Stream: "s", Group: "g", ManualCommit: true}, new(streamtest.Log).Handle)
		manual.AwaitOwned(2)
		testutil.Fails(e.T, deleteGroup(e), nil, "has members")
		manual.Stop()
		began := time.Now()
		e.Read(cfg).Exactly(e.T, 0, 50)

		e.Must(deleteGroup(e))
		members := []*streamtest.Running{e.Start(cfg, new(streamtest.Log).Handle), e.Start(cfg, new(streamtest.Log).Handle)}
		for _, m := range members {
			m.AwaitOwned(1)
		}
		for _, m := range members {
			m.Stop()
		}

		e.Must(deleteGroup(e))
		cfg.Start = consumer.Next()
		e.Read(cfg).Exactly(e.T, 0, 0)
		e.Fill("s", 50, 60)
		e.Read(cfg).Exactly(e.T, 50, 60)
		if took := time.Since(began); took > 10*time.Second {
			e.T.Errorf("the runs took %v", took)
		}
	})
}

func TestADeletedPipelineStoresItsInputsAgain(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 0)
		e.Declare("out", 0)
		e.Fill("s", 0, 3)
		copyAll(e, consumer.First())
		e.Must(deleteGroup(e))
		_, err := topology.Discover(e.Ctx, e.Cluster, journal.Of{Stream: "s", Partition: "s", Group: "g"}.Name())
		testutil.Fails(e.T, err, superstream.ErrNotFound)
		copyAll(e, consumer.First())
		testutil.Equal(e.T, e.Stored("out").Numbers(), 0, 1, 2, 0, 1, 2)
	})
}

// emptyStore keeps nothing.
type emptyStore struct{}

func (emptyStore) Load(context.Context, string, string) (int64, bool, error) { return 0, false, nil }
func (emptyStore) Save(context.Context, string, string, int64) error         { return nil }

func TestAGroupWithAStoreIsDeletedOnlyOnceForgotten(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 0)
		e.Fill("s", 0, 3)
		e.Read(consumer.Config{Stream: "s", Group: "g", Store: emptyStore{}})
		testutil.Fails(e.T, deleteGroup(e), nil, "store of its own")
		client, err := admin.New(e.Cluster, admin.Config{})
		e.Must(err)
		e.Must(client.Forget(e.Ctx, "s", "g"))
		e.Must(deleteGroup(e))
	})
}

func TestRetentionRemovesWhatADeletedGroupHasStored(t *testing.T) {
	e := streamtest.Shared(t)
	e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "s", Plain: true, SegmentBytes: 4000, MaxBytes: 8000}))
	e.Declare("out", 0)
	e.Fill("s", 0, 3)
	copyAll(e, consumer.Tail(2))
	member := e.Start(consumer.Config{Stream: "s", Group: "g"}, new(streamtest.Log).Handle)
	member.AwaitOwned(1)
	member.Stop()
	notes := notebook.In(e.Cluster, "s")
	names := []string{"g", note.Bookmark("g"), note.Start("g"), note.Salt("g"), note.Heartbeat("g"), note.RosterOf("g", "s").Slot(0)}
	exist, err := notes.Has(e.Ctx, names)
	e.Must(err)
	testutil.Equal(t, exist, true, true, true, true, true, true)
	e.Must(deleteGroup(e))

	p := e.Producer(producer.Config{Stream: "s"})
	names = append(names, note.Deleted("g"), note.Claim("g"), note.Name("door", "0 "+note.Salt("g")), note.Name("offer", "0 "+note.Start("g")))
	testutil.Eventually(t, "the notes to go", func() bool {
		e.Must(p.SendWait(e.Ctx, superstream.Message{Body: make([]byte, 3000)}))
		exist, err := notes.Has(e.Ctx, names)
		e.Must(err)
		return !slices.Contains(exist, true)
	})
	e.Must(p.SendWait(e.Ctx, streamtest.Numbered(77)))
	copyAll(e, consumer.Last())
	testutil.Equal(t, e.Stored("out").Numbers(), 1, 2, 77)
}
