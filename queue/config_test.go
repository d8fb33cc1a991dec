package queue_test

import (
	"context"
	"crypto/tls"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/queue"
)

func TestWrongConnectionsAreRefused(t *testing.T) {
	for want, c := range map[string]queue.Connection{
		"URL cannot be combined with Host": {URL: "amqp://h", Host: "h"},
		"Username needs a Password":        {Username: "u"},
		"Password needs a User":            {Password: "s3cret"},
		"Port is 70000":                    {Port: 70000},
		"Heartbeat is 18h12m16s":           {Heartbeat: 65536 * time.Second},
		"whole seconds":                    {Heartbeat: time.Millisecond},
		"ChannelMax is 65536":              {ChannelMax: 65536},
		"FrameMax is 100":                  {FrameMax: 100},
		"amqps://":                         {URL: "amqp://u:s3cret@h", TLS: &tls.Config{}},
		"percent-encode":                   {URL: "amqp://u:s3cret/x@h"},
		"not a valid URL":                  {URL: "amqp://u:12/s3cret@h"},
		"must start with amqp://":          {URL: "http://u:s3cret@h"},
		`"hartbeat" is not supported`:      {URL: "amqp://u:s3cret@h?hartbeat=1"},
		"verify_peer":                      {URL: "amqps://u:s3cret@h?verify=verify_none"},
		"FailoverURLs[0]":                  {URL: "amqp://h", FailoverURLs: []string{"amqp://u:s3cret@h:0"}},
	} {
		err := c.Validate()
		testutil.Fails(t, err, queue.ErrConfig, want)
		if text := fmt.Sprintf("%v %+v %#v", err, c, queue.ReaderConfig{Connection: c}); strings.Contains(text, "s3cret") {
			t.Errorf("the password shows in %s", text)
		}
	}
}

func TestWrongReadersAreRefused(t *testing.T) {
	declaring := func(q queue.Queue) queue.Topology {
		return queue.Topology{Mode: queue.DeclareAll, Queues: []queue.Queue{q}}
	}
	for want, s := range map[string]queue.Source{
		"MaxPriority cannot be combined with Type quorum":    {Declare: declaring(queue.Queue{Type: queue.Quorum, MaxPriority: 2})},
		"DeliveryLimit needs Type quorum":                    {Declare: declaring(queue.Queue{DeliveryLimit: 2})},
		"GlobalPrefetch cannot be combined with Type quorum": {Declare: declaring(queue.Queue{Type: queue.Quorum}), GlobalPrefetch: true},
		"cannot be Transient":                                {Declare: declaring(queue.Queue{Type: queue.Quorum, Transient: true})},
		"also set by an option":                              {Declare: declaring(queue.Queue{MaxLength: 1, Arguments: queue.Table{"x-max-length": 2}})},
		"needs a DeadLetterExchange":                         {Declare: declaring(queue.Queue{}), OnBadMessage: queue.DeadLetter},
		"MaxPriority is 256":                                 {Declare: declaring(queue.Queue{MaxPriority: 256})},
		"needs a Mode":                                       {Declare: queue.Topology{Queues: []queue.Queue{{Type: queue.Quorum}}}},
		"Prefetch is 65536":                                  {Prefetch: 65536},
		`OnBadMessage is "drop"`:                             {OnBadMessage: "drop"},
		"no type for a Go chan":                              {Arguments: queue.Table{"a": make(chan int)}},
	} {
		s.Queue = "q"
		_, err := queue.NewReader(from(s))
		testutil.Fails(t, err, queue.ErrConfig, want, `source "q"`)
	}
	q := []queue.Source{{Queue: "q"}}
	for want, cfg := range map[string]queue.ReaderConfig{
		"needs Sources":   {},
		"needs a Queue":   from(queue.Source{}),
		"twice":           from(q[0], q[0]),
		"need each other": {Sources: q, Checkpoint: func(context.Context) error { return nil }},
		"Deduplicate":     {Sources: q, Window: queue.NewWindow(1)},
	} {
		testutil.Fails(t, cfg.Validate(), queue.ErrConfig, want)
	}
}

func TestWrongPublishersAreRefused(t *testing.T) {
	for want, cfg := range map[string]queue.PublisherConfig{
		"Confirm is off":           {Mandatory: true, Confirm: queue.ConfirmOff},
		"BatchSize is -1":          {BatchSize: -1},
		"RoutingKey has 256 bytes": {RoutingKey: strings.Repeat("k", 256)},
		"needs a Name":             {Declare: queue.Topology{Queues: []queue.Queue{{}}}},
	} {
		testutil.Fails(t, cfg.Validate(), queue.ErrConfig, want)
	}
}

func TestWindowKeepsTheNewestIDs(t *testing.T) {
	const size = 50
	rng := rand.New(rand.NewPCG(3, 4))
	w, model := queue.NewWindow(size), []string{}
	for i := range 5000 {
		id := strconv.Itoa(rng.IntN(120))
		fresh := !slices.Contains(model, id)
		if w.Contains("other", id) || w.Contains("q", id) == fresh || w.Add("q", id) != fresh {
			t.Fatalf("step %d: the window disagrees about %s", i, id)
		}
		if fresh {
			model = append(model, id)[max(0, len(model)+1-size):]
		}
		if i%77 == 0 {
			saved, _ := w.MarshalBinary()
			w = queue.NewWindow(size)
			if w.UnmarshalBinary(saved) != nil || w.Len() != len(model) {
				t.Fatalf("step %d: restored %d ids of %d", i, w.Len(), len(model))
			}
		}
	}
	saved, _ := w.MarshalBinary()
	testutil.Fails(t, w.UnmarshalBinary(saved[:len(saved)-16]), nil, "damaged")
	testutil.Fails(t, w.UnmarshalBinary([]byte("WDW\x02....")), nil, "version 2")
}

func FuzzWindow(f *testing.F) {
	w := queue.NewWindow(2)
	w.Add("q", "1")
	seed, _ := w.MarshalBinary()
	f.Add(seed)
	f.Fuzz(func(t *testing.T, data []byte) {
		if w := queue.NewWindow(2); w.UnmarshalBinary(data) == nil && w.Len() > 2 {
			t.Fatalf("the window holds %d ids", w.Len())
		}
	})
}

func FuzzURL(f *testing.F) {
	f.Add("pa%2Fss", "host:5671/v%2Fh?heartbeat=5&auth_mechanism=plain")
	f.Fuzz(func(t *testing.T, password, rest string) {
		c := queue.Connection{URL: "amqps://user:s3cret" + password + "@" + rest}
		if text := fmt.Sprint(c.Validate(), c); strings.Contains(text, "s3cret") && !strings.Contains(password+rest, "s3cret") {
			t.Fatalf("the password shows in %s", text)
		}
	})
}
