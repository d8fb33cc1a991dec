package main

import (
	"slices"
	"testing"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
)

func TestRun(t *testing.T) {
	var out testutil.Buffer
	if err := run(brokertest.Shared(t).AMQPURL(), &out); err != nil {
		t.Fatal(err)
	}
	want := []string{
		"6 handled, 1 skipped as a duplicate",
		"orders: map[id:100 items:[gears] user_id:1]", "orders: map[id:101 items:[tape] user_id:2]", "orders: map[id:102 items:[ink] user_id:3]",
		"users: {ID:1 Name:Ada}", "users: {ID:2 Name:Grace}", "users: {ID:3 Name:Edsger}",
	}
	if got := slices.Sorted(slices.Values(out.Lines())); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}
