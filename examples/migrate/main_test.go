package main

import (
	"testing"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
)

func TestRun(t *testing.T) {
	var out testutil.Buffer
	if err := run(brokertest.Shared(t).AMQPURL(), brokertest.Shared(t).URL(), &out); err != nil {
		t.Fatal(err)
	}
	if got := out.Lines(); len(got) != 5 || got[0] != "moved 10000 orders" || got[4] != "the orders of 50 customers are in order" {
		t.Errorf("got %q", got)
	}
}
