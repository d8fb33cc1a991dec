package brokertest_test

import (
	"testing"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/superstream"
)

func TestWarrenConnects(t *testing.T) {
	broker := brokertest.Shared(t) // a new virtual host, removed when the test ends
	cluster, err := superstream.Connect(t.Context(), superstream.Config{URLs: broker.URLs()})
	if err != nil {
		t.Fatal(err)
	}
	defer cluster.Close()

	if version, err := cluster.Ping(t.Context()); err != nil || (broker.Version() != "" && version != broker.Version()) {
		t.Errorf("the broker is %s, and says %q, %v", broker.Version(), version, err)
	}
}
