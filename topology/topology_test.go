package topology_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func TestDeclareDiscoverDelete(t *testing.T) {
	e := streamtest.Shared(t)
	spec := topology.Spec{Name: "客户 s", Partitions: 12, MaxAge: time.Hour, MaxBytes: 1 << 30}
	var instances sync.WaitGroup
	for range 3 {
		instance := e.With(superstream.Config{})
		instances.Go(func() {
			if err := topology.Declare(e.Ctx, instance.Cluster, spec); err != nil {
				t.Error(err)
			}
		})
	}
	instances.Wait()
	s, err := topology.Discover(e.Ctx, e.Cluster, spec.Name)
	e.Must(err)
	if s.Plain || len(s.Partitions) != 12 {
		t.Fatalf("got %+v", s)
	}
	for i, p := range s.Partitions {
		if p.Name != fmt.Sprint(spec.Name, "-", i) || p.Leader != e.Broker.Node(0).Addr() {
			t.Errorf("partition %d is %+v", i, p)
		}
	}
	e.Must(topology.Delete(e.Ctx, e.Cluster, spec.Name))
	streamtest.Fails(t, topology.Delete(e.Ctx, e.Cluster, spec.Name), superstream.ErrNotFound, spec.Name)
	_, err = topology.Discover(e.Ctx, e.Cluster, s.Partitions[0].Name)
	streamtest.Fails(t, err, superstream.ErrNotFound)
}

func TestAMismatchIsAnError(t *testing.T) {
	e := streamtest.Shared(t)
	e.Must(topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "s", Partitions: 2, MaxAge: time.Hour}))
	e.Declare("plain", 0)
	e.Declare("plain", 0)
	for want, spec := range map[string]topology.Spec{
		"has 2 partitions":  {Name: "s", Partitions: 1, MaxAge: time.Hour},
		`"s-a"`:             {Name: "s", BindingKeys: []string{"a", "b"}, MaxAge: time.Hour},
		"as a plain stream": {Name: "plain", Partitions: 2},
		"as a super stream": {Name: "s", Plain: true},
		"retention":         {Name: "s", Partitions: 2},
		`"plain"`:           {Name: "plain", Plain: true, MaxBytes: 1 << 20},
	} {
		streamtest.Fails(t, topology.Declare(e.Ctx, e.Cluster, spec), topology.ErrMismatch, want)
	}
}

func TestBadSpecsNameTheField(t *testing.T) {
	for want, spec := range map[string]topology.Spec{
		"exactly one": {Name: "s"},
		"1 to 1000":   {Name: "s", Partitions: 1001},
		"MaxAge":      {Name: "s", Plain: true, MaxAge: time.Millisecond},
		"repeated":    {Name: "s", BindingKeys: []string{"a", "a"}},
		"256 bytes":   {Name: strings.Repeat("x", 254), Partitions: 1},
		"amq.":        {Name: "amq.s", Plain: true},
		"is empty":    {Plain: true},
	} {
		_, err := spec.Bindings()
		streamtest.Fails(t, err, superstream.ErrConfig, want)
	}
}

func TestAMissingPermissionIsNamed(t *testing.T) {
	e := streamtest.Shared(t)
	user, err := e.Broker.AddUser(e.Ctx, brokertest.Permissions{Read: ".*", Write: ".*"})
	e.Must(err)
	limited := e.With(superstream.Config{URLs: []string{user.URL}})
	streamtest.Fails(t, topology.Declare(e.Ctx, limited.Cluster, topology.Spec{Name: "s", Partitions: 1}), superstream.ErrAccessRefused, "configure")
}

func TestASuperStreamBuiltByHand(t *testing.T) {
	e := streamtest.Shared(t)
	amqp := queue.Connection{URL: e.Broker.AMQPURL()}
	e.Must(queue.Declare(e.Ctx, amqp, queue.Topology{Mode: queue.DeclareAll, Exchanges: []queue.Exchange{{Name: "s"}}, Queues: []queue.Queue{{Name: "classic"}}}))
	_, err := topology.Discover(e.Ctx, e.Cluster, "s")
	streamtest.Fails(t, err, superstream.ErrNotFound, "no stream bound")

	bindings := []queue.Binding{{Exchange: "s", Queue: "classic", Keys: []string{"eu"}}}
	for order, name := range []string{"zulu", "alpha", "mike"} {
		e.Declare(name, 0)
		key := map[bool]string{true: "us", false: "eu"}[name == "alpha"]
		bindings = append(bindings, queue.Binding{Exchange: "s", Queue: name, Keys: []string{key}, Arguments: queue.Table{"x-stream-partition-order": order}})
	}
	e.Must(queue.Declare(e.Ctx, amqp, queue.Topology{Mode: queue.DeclareAll, Bindings: bindings}))
	s, err := topology.Discover(e.Ctx, e.Cluster, "s")
	e.Must(err)
	if !slices.Equal(s.Names(), []string{"zulu", "alpha", "mike"}) {
		t.Errorf("the partitions are %q", s.Names())
	}

	e.Must(e.Producer(producer.Config{Stream: "s", Routing: partition.BindingKey()}).SendWait(e.Ctx, superstream.Message{Key: "eu"}))
	for name, want := range map[string]int64{"zulu": 0, "alpha": -1, "mike": 0} {
		if got, err := topology.Offsets(e.Ctx, e.Cluster, name); err != nil || got.Last != want {
			t.Errorf("%s has offsets %+v, with error %v", name, got, err)
		}
	}
}

// The broker is silent for as long as it works on the request, and binds no
// partition until it has made them all.
func TestInstancesDeclareManyPartitionsAtOnce(t *testing.T) {
	e := streamtest.Shared(t)
	spec := topology.Spec{Name: "s", Partitions: testutil.Scale(200, topology.MaxPartitions)}
	var instances sync.WaitGroup
	for range 2 {
		instance := e.With(superstream.Config{Heartbeat: time.Second})
		instances.Go(func() {
			if err := topology.Declare(e.Ctx, instance.Cluster, spec); err != nil {
				t.Error(err)
			}
		})
	}
	instances.Wait()
	if s, err := topology.Discover(e.Ctx, e.Cluster, "s"); err != nil || len(s.Partitions) != spec.Partitions {
		t.Errorf("got %d partitions, with error %v", len(s.Partitions), err)
	}
	e.Must(topology.Delete(e.Ctx, e.With(superstream.Config{Heartbeat: time.Second}).Cluster, "s"))
}

// The broker deletes the exchange when it refuses the later of two requests that cross.
func TestDeclaringSurvivesTheLossOfItsExchange(t *testing.T) {
	e := streamtest.Shared(t)
	channel := amqptest.New(t, e.Broker, 0).Channel()
	spec := topology.Spec{Name: "s", Partitions: 40}
	ended := make(chan error, 2)
	declare := func(instance *streamtest.Env) { ended <- topology.Declare(e.Ctx, instance.Cluster, spec) }
	go declare(e.With(superstream.Config{}))
	testutil.Eventually(t, "the first partition", func() bool {
		_, err := topology.Discover(e.Ctx, e.Cluster, "s-0")
		return err == nil
	})
	e.Must(channel.ExchangeDelete("s", false, false))
	go declare(e)
	e.Must(errors.Join(<-ended, <-ended))
	if s, err := topology.Discover(e.Ctx, e.Cluster, "s"); err != nil || len(s.Partitions) != spec.Partitions {
		t.Errorf("got %d partitions, with error %v", len(s.Partitions), err)
	}
}

func TestNamesThatTheBrokerCannotStoreAreRefused(t *testing.T) {
	e := streamtest.Shared(t)
	_, err := topology.Discover(e.Ctx, e.Cluster, "caf\xe9")
	streamtest.Fails(t, err, superstream.ErrConfig, "not UTF-8")
	streamtest.Fails(t, topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: "s", BindingKeys: []string{"\xe9"}}), superstream.ErrConfig, "not UTF-8")

	longest := strings.Repeat("x", 234-len(e.Broker.VHost())-len("é-0")) + "é"
	streamtest.Fails(t, topology.Declare(e.Ctx, e.Cluster, topology.Spec{Name: longest + "x", Partitions: 1}), superstream.ErrConfig, "shorten")
	e.Declare(longest, 1)
	e.Fill(longest, 0, 1)
}

func TestDeletingNamesAllThatItNeeds(t *testing.T) {
	e := streamtest.Shared(t)
	e.Declare("s", 1)
	remove := func(p brokertest.Permissions) error {
		user, err := e.Broker.AddUser(e.Ctx, p)
		e.Must(err)
		return topology.Delete(e.Ctx, e.With(superstream.Config{URLs: []string{user.URL}}).Cluster, "s")
	}
	const documented = "^s(-.*)?$"
	streamtest.Fails(t, remove(brokertest.Permissions{Configure: documented}), superstream.ErrAccessRefused, "configure, read and write", "each of its partitions")
	e.Must(remove(brokertest.Permissions{Configure: documented, Read: documented, Write: documented}))
}

// strict refuses to list and to route, as RabbitMQ does from 4.2.9 for a user
// who lacks the permissions.
type strict struct {
	net.Conn
	frame bytes.Buffer
}

func (c *strict) Read(p []byte) (int, error) {
	if c.frame.Len() == 0 {
		if _, err := io.CopyN(&c.frame, c.Conn, 4); err != nil {
			return 0, err
		}
		if _, err := io.CopyN(&c.frame, c.Conn, int64(binary.BigEndian.Uint32(c.frame.Bytes()))); err != nil {
			return 0, err
		}
		frame := c.frame.Bytes()
		if key := wire.Key(binary.BigEndian.Uint16(frame[4:])); key == wire.Partitions|wire.Response || key == wire.Route|wire.Response {
			binary.BigEndian.PutUint16(frame[12:], uint16(wire.AccessRefused))
		}
	}
	return c.frame.Read(p)
}

func TestRefusalsToListAndRouteNameThePermission(t *testing.T) {
	e := streamtest.Shared(t).With(superstream.Config{Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
		c, err := new(net.Dialer).DialContext(ctx, network, address)
		return &strict{Conn: c}, err
	}})
	_, err := topology.Discover(e.Ctx, e.Cluster, "s")
	streamtest.Fails(t, err, superstream.ErrAccessRefused, "read or write permission", "each of its partitions")
	_, err = topology.Route(e.Ctx, e.Cluster, "s", "0")
	streamtest.Fails(t, err, superstream.ErrAccessRefused, "user write permission", "each of its partitions")
}
