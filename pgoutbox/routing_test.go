//go:build unix

package pgoutbox_test

import (
	"testing"

	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/pgoutbox"
	"github.com/warren/warren/superstream"
)

func TestAHashedBatchIsReplayedByHash(t *testing.T) {
	s := regions(t)
	s.use(pgoutbox.Config{Stream: "s", Lease: lease, HashKeys: true})
	s.strand(0, 100)
	s.use(pgoutbox.Config{Stream: "s", Lease: lease})
	s.addRegions()
	s.drain()
	testutil.Equal(t, []int{s.Stored("s").Len()}, 106)
}

func TestAKeyWithoutABindingStopsTheRelayUntilKeysAreHashed(t *testing.T) {
	s := regions(t)
	s.addRegions()
	s.Must(s.commit(superstream.Message{Key: "mars"}))
	testutil.Fails(t, s.relay().Wait(), partition.ErrUnroutable, "id 7 ", `"mars"`, "HashKeys")
	s.use(pgoutbox.Config{Stream: "s", Lease: lease, HashKeys: true})
	s.drain()
	testutil.Equal(t, []int{s.Stored("s").Len()}, 7)
}
