package main

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/state"
	"github.com/warren/warren/superstream"
)

func TestStateIsPrintedAndShownInLag(t *testing.T) {
	sh, e := managedEnv(t)
	e.Declare("s", 1)
	e.Declare("out", 1)
	e.Fill("s", 0, 2)
	sh.says(1, "state s g", "has no state")
	last, hourly := state.Value("last", codec.Bytes()), state.Window("hourly", codec.JSON[int](), state.Windowing[int]{Size: time.Hour})
	p, err := pipeline.New(e.Cluster, pipeline.Config{
		From: consumer.Config{Stream: "s", Group: "g", StopAtEnd: true}, To: producer.Config{Stream: "out"}, State: []state.Spec{last, hourly},
		Time: func(*superstream.Delivery) (time.Time, error) { return time.Unix(0, 0), nil }, Idle: -1,
	})
	e.Must(err)
	e.Must(p.Run(e.Ctx, func(_ context.Context, d *superstream.Delivery, out *pipeline.Output) error {
		last.Set(out, [][]byte{[]byte("\x1b[2J"), {0xff}}[streamtest.Number(d)])
		hourly.Update(out, func(n int) int { return n + 7 })
		return nil
	}))
	table := strings.Join(sh.ok("", "state", "s", "g"), "\n")
	if !strings.Contains(table, "0xff") || strings.Contains(table, "\x1b") || strings.Count(table, "1970-01-01T00:00:00Z to 1970-01-01T01:00:00Z") != 2 {
		t.Errorf("it prints %q", table)
	}
	key := streamtest.Numbered(1).Key
	testutil.Equal(t, sh.ok("", "state", "s", "g", "--json", "--name", "last", "--key", key),
		`{"partition":"s-0","name":"last","kind":"value","key":"`+key+`","value_base64":"/w=="}`)
	sh.says(0, "lag s --group g", "STATE", "315B")
	sh.says(0, "lag s --group g --json", `"state":{"restoring":false,"bytes":315,"late":0}`)
}
