package state_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/journal"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/state"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// blobs gives a pipeline that keeps a value of some size for each key, and checks the one before.
func blobs(size int) (pipeline.Config, pipeline.Handler) {
	blob := state.Value("blob", codec.Bytes())
	of := func(n int) []byte {
		data := make([]byte, size)
		_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8)}).Read(data) // It never fails.
		return data
	}
	return config(blob), func(_ context.Context, d *delivery, out *output) error {
		n := streamtest.Number(d)
		switch {
		case n < 0:
			blob.Delete(out)
		case n >= streamtest.Keys && !bytes.Equal(blob.Get(out), of(n-streamtest.Keys)):
			return fmt.Errorf("message %d does not find the value of the one before it", n)
		default:
			blob.Set(out, of(n))
		}
		return nil
	}
}

// journals gives the streams of a pipeline on a real broker, and the bytes of their messages.
func journals(e *env) (names []string, size int) {
	client, err := admin.New(e.Cluster, admin.Config{ManagementURL: e.Broker.ManagementURL()})
	e.Must(err)
	streams, err := client.Streams(e.Ctx)
	e.Must(err)
	for _, s := range streams {
		if s.Journal {
			names = append(names, s.Name)
			e.Must(e.Consumer(consumer.Config{Stream: s.Name, StopAtEnd: true, ReuseBuffers: true}).Run(e.Ctx, func(_ context.Context, d *delivery) error {
				size += len(d.Raw)
				return nil
			}))
		}
	}
	return names, size
}

// The state is 10 MB, and its history is more than a journal keeps.
func TestStateOutlivesTheRetentionOfItsJournal(t *testing.T) {
	const size, live = 100_000, 100_000 * streamtest.Keys
	e := declared(streamtest.Shared(t), 1)
	cfg, handle := blobs(size)
	user, err := e.Broker.AddUser(e.Ctx, brokertest.Permissions{Read: `^(in|out|warren-journal\.)`, Write: `^(out|warren-journal\.)`})
	e.Must(err)
	limited := e.With(superstream.Config{URLs: []string{user.URL}})
	_, err = pipeline.CreateJournals(e.Ctx, e.Cluster, "in", "g")
	e.Must(err)
	e.Fill("in", 0, 200)
	streamtest.Fails(t, toEnd(limited, cfg, handle), superstream.ErrAccessRefused, "let the account configure")

	messages := testutil.Scale(900, 9000)
	e.Fill("in", 200, messages)
	e.Must(toEnd(e, cfg, handle))
	e.Fill("in", messages, messages+streamtest.Keys)
	e.Must(toEnd(e, cfg, handle))
	testutil.Eventually(t, "the journals to be within their bound", func() bool {
		names, size := journals(e)
		t.Logf("%d bytes in %q", size, names)
		return len(names) == 2 && size < 4*live+120<<20
	})
	if first := e.Lag(journal.Of{Partition: "in-0", Group: "g"}.Name(), "none")[0].First; first == 0 {
		t.Error("retention has removed nothing, so this shows nothing")
	}
	testutil.Eventually(t, "the group to be empty", func() bool {
		_, err := pipeline.DeleteJournals(e.Ctx, e.Cluster, "in", "g")
		return err == nil
	})
	testutil.Eventually(t, "no stream to be left", func() bool {
		_, err := topology.Discover(e.Ctx, e.Cluster, journal.Of{Partition: "in-0", Group: "g"}.Name())
		names, _ := journals(e)
		return err != nil && len(names) == 0
	})
}

func TestASmallStateNeedsNoPermissionToConfigure(t *testing.T) {
	e := declared(streamtest.Shared(t), 1)
	cfg, handle := blobs(30_000)
	user, err := e.Broker.AddUser(e.Ctx, brokertest.Permissions{Read: `^(in|out|warren-journal\.)`, Write: `^(out|warren-journal\.)`})
	e.Must(err)
	_, err = pipeline.CreateJournals(e.Ctx, e.Cluster, "in", "g")
	e.Must(err)
	for _, span := range [][2]int{{0, 700}, {700, 900}} { // The first is saved once.
		e.Fill("in", span[0], span[1])
		e.Must(toEnd(e.With(superstream.Config{URLs: []string{user.URL}}), cfg, handle))
	}
}

func TestRestoringIsShown(t *testing.T) {
	onFake(t, 1, func(e *env) {
		cfg, handle := blobs(20_000)
		e.Fill("in", 0, 200)
		e.Must(toEnd(e, cfg, handle))
		for _, node := range e.Fake.Nodes() {
			node.SetDelay(20 * time.Millisecond)
		}
		m := start(e, cfg, handle)
		for _, restoring := range []bool{true, false} {
			testutil.Eventually(e.T, fmt.Sprint("restoring to be ", restoring), func() bool {
				shown, status := e.Lag("in", "g")[0].State, m.Status()
				return shown.Restoring == restoring && shown.Bytes > 2e6 && len(status) > 0 && status[0].Owned && status[0].State.Restoring == restoring
			})
		}
	})
}
