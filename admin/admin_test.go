package admin_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/fakecluster"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func newClient(e *streamtest.Env, url string) *admin.Client {
	e.T.Helper()
	c, err := admin.New(e.Cluster, admin.Config{ManagementURL: url})
	e.Must(err)
	e.T.Cleanup(c.Close)
	return c
}

// watch returns a function that looks at one stream.
func watch(e *streamtest.Env, c *admin.Client, cfg admin.MonitorConfig) (look func() admin.StreamState) {
	e.T.Helper()
	m, err := c.Monitor(cfg)
	e.Must(err)
	e.T.Cleanup(m.Close)
	return func() admin.StreamState {
		e.T.Helper()
		streams, err := m.Look(e.Ctx)
		e.Must(err)
		return streams[0]
	}
}

func TestAMonitorFollowsLagRatesAndAges(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 1)
		look := watch(e, newClient(e, ""), admin.MonitorConfig{Stream: "s", Group: "g", Ages: true})
		if p := look().Groups[0].Partitions[0]; p != (admin.Progress{Committed: -1}) {
			e.T.Errorf("on an empty stream: %+v", p)
		}
		e.Fill("s", 0, 100)
		time.Sleep(10 * time.Second) // virtual time
		e.Fill("s", 100, 200)
		s := look()
		if p := s.Groups[0].Partitions[0]; p.Lag != 200 || p.Stored || time.Since(p.Oldest).Round(time.Second) != 10*time.Second || int(*s.Partitions[0].Rate+0.5) != 20 {
			e.T.Errorf("before the group has run: %+v, at %v a second", p, *s.Partitions[0].Rate)
		}
		e.Read(consumer.Config{Stream: "s", Group: "g", MaxMessages: 150})
		if p := look().Groups[0].Partitions[0]; p.Lag != 50 || p.Committed != 149 || time.Since(p.Oldest) > 5*time.Second || *p.Rate == 0 {
			e.T.Errorf("after 150: %+v", p)
		}
		e.Read(consumer.Config{Stream: "s", Group: "g"})
		if p := look().Groups[0].Partitions[0]; p.Lag != 0 || !p.Oldest.IsZero() {
			e.T.Errorf("at the end: %+v", p)
		}
		e.Fill("s", 200, 203)
		if s := look(); s.Partitions[0].Messages() != 203 || s.Groups[0].Lag() != 3 {
			e.T.Errorf("among the group's commits: %+v", s)
		}
		_, err := newClient(e, "").Monitor(admin.MonitorConfig{Stream: "s"})
		streamtest.Fails(e.T, err, admin.ErrNoManagement)
	})
}

func TestAMonitorGoesOnThroughALostNodeAndGrowth(t *testing.T) {
	streamtest.Fake(t, 3, func(e *streamtest.Env) {
		e.Declare("s", 3)
		e.Fill("s", 0, 90)
		look := watch(e, newClient(e, ""), admin.MonitorConfig{Stream: "s", Group: "g"})
		look()
		e.Fake.Leader("s-0").Kill()
		e.Must(e.Fake.AddPartition("s", "s-3", "3"))
		e.Fill("s", 90, 120)
		testutil.Eventually(e.T, "all partitions", func() bool {
			s := look()
			return len(s.Partitions) == 4 && s.Groups[0].Lag() == 120
		})
	})
}

// counted counts what a connection reads.
type counted struct {
	net.Conn
	bytes *atomic.Int64
}

func (c counted) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.bytes.Add(int64(n))
	return n, err
}

func TestALookAtAThousandIdlePartitionsIsOneAnswerEach(t *testing.T) {
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 1000)
		e.Fill("s", 0, 1000)
		var bytes, dials atomic.Int64
		e = e.With(superstream.Config{URLs: e.Fake.URLs(), Dial: func(ctx context.Context, network, address string) (net.Conn, error) {
			dials.Add(1)
			c, err := e.Fake.Dial(ctx, network, address)
			return counted{c, &bytes}, err
		}})
		look := watch(e, newClient(e, ""), admin.MonitorConfig{Stream: "s", Group: "g", Ages: true})
		look()
		bytes.Store(0)
		dials.Store(0)
		if lag := look().Groups[0].Lag(); lag != 1000 || dials.Load() > 0 || bytes.Load() > 150*1000 {
			e.T.Errorf("the lag is %d, and finding it again took %d connections and %d bytes", lag, dials.Load(), bytes.Load())
		}
	})
}

func TestFindingGroupsOnAThousandPartitionsAsksEachOnce(t *testing.T) {
	e := streamtest.OnFake(t, fakecluster.New(t, fakecluster.Config{}))
	e.Declare("s", 1000)
	var lists, offsets atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/tracking") {
			offsets.Add(1)
			_, _ = io.WriteString(w, `{"offsets":{"g":0}}`)
			return
		}
		if strings.HasSuffix(r.URL.Path, "/whoami") {
			_, _ = io.WriteString(w, `{"tags":["monitoring"]}`)
			return
		}
		lists.Add(1)
		_, _ = io.WriteString(w, "[]")
	}))
	defer server.Close()
	m, err := newClient(e, server.URL).Monitor(admin.MonitorConfig{Stream: "s", Owners: true})
	e.Must(err)
	defer m.Close()
	for i, most := range []int64{1000, 16} {
		m.ExpireLists()
		streams, err := m.Look(e.Ctx)
		e.Must(err)
		if listed, asked := lists.Swap(0), offsets.Swap(0); len(streams[0].Groups) != 1 || listed != 1 || asked > most {
			t.Errorf("look %d found %d groups, with %d lists and %d requests for offsets", i+1, len(streams[0].Groups), listed, asked)
		}
	}
}

func TestTheManagementAPIsFailuresAreExplainedWithoutThePassword(t *testing.T) {
	e := streamtest.OnFake(t, fakecluster.New(t, fakecluster.Config{}))
	var status atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if user, password, _ := r.BasicAuth(); user != "me" || password != "s3/cret" || r.URL.EscapedPath() != "/rabbit/api/queues/%2F" {
			t.Errorf("got %s as %s", r.URL, user)
		}
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(int(status.Load()))
		_, _ = io.WriteString(w, "<html>")
	}))
	defer server.Close()
	c := newClient(e, strings.Replace(server.URL, "//", "//me:s3%2Fcret@", 1)+"/rabbit/api/")
	check := func(err, kind error, mention string) {
		t.Helper()
		streamtest.Fails(t, err, kind, mention)
		if strings.Contains(fmt.Sprint(err), "cret") {
			t.Errorf("the password is in %v", err)
		}
	}
	for code, want := range map[int]struct {
		kind    error
		mention string
	}{
		200: {nil, "is not RabbitMQ's"}, 302: {nil, "redirects"}, 401: {superstream.ErrAccessRefused, "policymaker"},
		404: {superstream.ErrNotFound, "rabbitmq_stream_management"}, 503: {superstream.ErrUnavailable, "503"},
	} {
		status.Store(int64(code))
		_, err := c.Streams(e.Ctx)
		check(err, want.kind, want.mention)
	}
	server.Close()
	_, err := c.Streams(e.Ctx)
	check(err, superstream.ErrUnavailable, "15672")
	for _, url := range []string{"http://me:s3/cret@host", "http://me:123/cret@host", "http://me:123#cret@host", "me:s3cret@host", "amqp://me:s3cret@host"} {
		_, err := admin.New(e.Cluster, admin.Config{ManagementURL: url})
		check(err, superstream.ErrConfig, "percent-encode")
	}
}

func TestRetentionIsChangedForOneStreamAndKeepsWhatAPolicySet(t *testing.T) {
	e := streamtest.Shared(t)
	const name = "a.b/c %2F?#(é"
	for _, spec := range []topology.Spec{{Name: name, Partitions: 2, MaxAge: time.Hour}, {Name: name + "-7", Plain: true}} {
		e.Must(topology.Declare(e.Ctx, e.Cluster, spec))
	}
	request, err := http.NewRequest(http.MethodPut, e.Broker.ManagementURL()+"/api/policies/"+e.Broker.VHost()+"/all",
		strings.NewReader(`{"pattern":".*","priority":5,"definition":{"max-length-bytes":9000000000}}`))
	e.Must(err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	e.Must(err)
	e.Must(response.Body.Close())

	c := newClient(e, e.Broker.ManagementURL())
	expect := func(want ...admin.Retention) {
		t.Helper()
		testutil.Eventually(t, fmt.Sprint("the retention ", want), func() bool {
			streams, err := c.Streams(e.Ctx)
			e.Must(err)
			return len(streams) == 2 && streams[0].Partitions[1].Retention == want[0] && streams[1].Partitions[0].Retention == want[1]
		})
	}
	before, other := admin.Retention{MaxAge: time.Hour, MaxBytes: 9e9}, admin.Retention{MaxBytes: 9e9}
	expect(before, other)
	s, err := c.SetRetention(e.Ctx, name, admin.Retention{MaxAge: 48 * time.Hour})
	e.Must(err)
	if p := s.Partitions[0]; p.Declared.MaxAge != time.Hour || p.Retention.MaxAge != 48*time.Hour {
		t.Errorf("got %+v", p)
	}
	expect(admin.Retention{MaxAge: 48 * time.Hour, MaxBytes: 9e9}, other)
	e.Must(c.ResetRetention(e.Ctx, name))
	expect(before, other)
	if _, err := c.SetRetention(e.Ctx, "nope", other); !errors.Is(err, superstream.ErrNotFound) {
		t.Errorf("a missing stream gave %v", err)
	}
}
