package shovel_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/amqptest"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/shovel"
)

// unreachable is a definition whose brokers never answer.
func unreachable(t *testing.T) keys {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	uri := "amqp://app:s3cret@" + l.Addr().String()
	return keys{"src-uri": uri, "src-queue": "a", "dest-uri": uri, "dest-queue": "b"}
}

type manager struct {
	*shovel.Manager
	t *testing.T
}

func newManager(t *testing.T, cfg shovel.ManagerConfig) manager {
	t.Helper()
	m, err := shovel.NewManager(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(m.Close)
	return manager{m, t}
}

func stateFile(t *testing.T) shovel.ManagerConfig {
	return shovel.ManagerConfig{StateFile: filepath.Join(t.TempDir(), "state.json")}
}

func (m manager) put(name string, def keys) {
	m.t.Helper()
	if _, err := m.Put(m.t.Context(), "/", name, def.parse(m.t)); err != nil {
		m.t.Fatal(err)
	}
}

// shows waits for the shovels to be just these, each as "name state".
func (m manager) shows(want ...string) {
	m.t.Helper()
	testutil.Eventually(m.t, fmt.Sprint(want), func() bool {
		var got []string
		for _, s := range m.Status() {
			got = append(got, s.Name+" "+string(s.State))
		}
		return fmt.Sprint(got) == fmt.Sprint(want)
	})
}

func TestDeletingAShovelThatNeverConnected(t *testing.T) {
	cfg := stateFile(t)
	m := newManager(t, cfg)
	m.put("gone", unreachable(t).with(keys{"src-queue": nil, "src-exchange": "x"}))
	m.put("kept", unreachable(t))
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second) // An attempt to connect takes 30.
	defer cancel()
	is(t, "the error", m.Delete(ctx, "/", "gone"), nil)
	m.shows("kept starting")
	testutil.Fails(t, m.Delete(ctx, "/", "gone"), queue.ErrNotFound, `"gone" was not found`)
	m.Close()
	newManager(t, cfg).shows("kept starting")
}

func TestOneBadStoredDefinition(t *testing.T) {
	r, cfg := shared(t), stateFile(t)
	r.Must(os.WriteFile(cfg.StateFile, keys{"version": 1, "shovels": []keys{
		{"name": "bad", "value": r.queues(keys{"from-the-future": 1})}, {"name": "good", "value": r.queues(nil)},
	}}.json(), 0o600))
	for range 2 { // It is not forgotten when the file is written.
		m := newManager(t, cfg)
		m.shows("bad terminated", "good running")
		if why := m.Status()[0].Error; !strings.Contains(why, "from-the-future") {
			t.Fatal(why)
		}
		m.put("good", r.queues(nil))
		m.Close()
	}
}

func TestStateFileIsVersioned(t *testing.T) {
	for content, mention := range map[string]string{
		`{"version":2,"shovels":{"new":"shape"}}`: "version 2", `{"shovels":[]}`: "version 0", `{"version":1,"shov`: "state.json",
	} {
		cfg := stateFile(t)
		is(t, "the error", os.WriteFile(cfg.StateFile, []byte(content), 0o600), nil)
		_, err := shovel.NewManager(cfg)
		testutil.Fails(t, err, nil, mention)
		after, _ := os.ReadFile(cfg.StateFile)
		is(t, "the file", string(after), content)
	}
}

func TestStateFileIsPrivateAndAlwaysWhole(t *testing.T) {
	cfg := stateFile(t)
	is(t, "the error", os.WriteFile(cfg.StateFile, nil, 0o644), nil)
	m, def := newManager(t, cfg), unreachable(t).with(keys{"dest-queue-args": keys{"padding": strings.Repeat("x", 100_000)}})
	var reading sync.WaitGroup
	var done atomic.Bool
	reading.Go(func() {
		for !done.Load() && !t.Failed() {
			data, err := os.ReadFile(cfg.StateFile)
			if info, _ := os.Stat(cfg.StateFile); err != nil || !json.Valid(data) || (info.Mode() != 0o600 && runtime.GOOS != "windows") {
				t.Errorf("%d bytes, %v, %v", len(data), info, err)
			}
		}
	})
	for range 10 {
		m.put("a", def)
	}
	done.Store(true)
	reading.Wait()
	_ = os.Remove(cfg.StateFile + ".lock")
	files, _ := os.ReadDir(filepath.Dir(cfg.StateFile))
	is(t, "the count of files", len(files), 1)

	is(t, "the error", os.RemoveAll(filepath.Dir(cfg.StateFile)), nil)
	_, err := m.Put(t.Context(), "/", "unsaved", def.parse(t))
	testutil.Fails(t, err, os.ErrNotExist, "state file")
	m.shows("a starting")
}

func TestReplacingARunningShovel(t *testing.T) {
	const n = 2000
	r := shared(t)
	var running, most atomic.Int32
	m := newManager(t, shovel.ManagerConfig{Options: shovel.Options{
		Reader: observe(func() { time.Sleep(200 * time.Microsecond) }),
		OnState: func(s shovel.Status) {
			if s.State == shovel.Running {
				most.Store(max(most.Load(), running.Add(1)))
			} else {
				running.Add(-1)
			}
		},
	}})
	r.Put("src", amqptest.Numbers(n)...)
	for i := range 4 {
		m.put("a", r.queues(keys{"src-prefetch-count": 100 + i}))
		testutil.Eventually(t, "some to be moved", func() bool { return m.Status()[0].Forwarded >= 50 })
	}
	r.WaitReady("dest", n)
	m.Close()
	is(t, "the most that ran at once", most.Load(), 1)
	testutil.Equal(t, r.Drain("dest"), amqptest.Numbers(n)...)
	is(t, "the source's length", r.Ready("src"), 0)
}

func TestAFinishedShovelIsNotRunAgain(t *testing.T) {
	r, cfg := shared(t), stateFile(t)
	m := newManager(t, cfg)
	m.put("drain", r.queues(untilDrained))
	m.shows("drain stopped")
	m.Close()
	newManager(t, cfg).shows()
}

func TestDeletingRemovesAnExchangeSourcesQueue(t *testing.T) {
	r := shared(t)
	m := newManager(t, shovel.ManagerConfig{})
	m.put("a", r.queues(keys{"src-queue": nil, "src-exchange": "amq.fanout"}))
	m.shows("a running")
	r.Publish("amq.fanout", "", amqp.Publishing{})
	r.WaitReady("dest", 1)
	r.Must(m.Delete(t.Context(), "/", "a"))
	var queues []struct{ Name string }
	r.API("GET", "queues/{vhost}", nil, &queues)
	is(t, "the count of queues", len(queues), 2)
}

func TestStaticShovels(t *testing.T) {
	r, cfg := shared(t), stateFile(t)
	m := newManager(t, cfg)
	def := func(source string) shovel.Definition { return r.queues(keys{"src-queue": source}).parse(t) }
	r.Must(m.SetStatic(t.Context(), map[string]shovel.Definition{"changed": def("a"), "kept": def("b"), "removed": def("c")}))
	m.put("dynamic", r.queues(nil))
	m.shows("changed running", "dynamic running", "kept running", "removed running")
	since := m.Status()[2].Since

	testutil.Fails(t, m.SetStatic(t.Context(), map[string]shovel.Definition{"bad": {}}), shovel.ErrConfig, `"bad"`)
	testutil.Fails(t, m.SetStatic(t.Context(), map[string]shovel.Definition{"dynamic": def("a")}), shovel.ErrConflict)
	testutil.Fails(t, m.Delete(t.Context(), "/", "kept"), shovel.ErrConflict)
	r.Must(m.SetStatic(t.Context(), map[string]shovel.Definition{"changed": def("d"), "kept": def("b")}))
	m.shows("changed running", "dynamic running", "kept running")
	is(t, "the unchanged one's start", m.Status()[2].Since, since)
	for name, n := range map[string]int{"a": 0, "b": 1, "c": 0, "d": 1} {
		r.WaitConsumers(name, n)
	}
	m.Close()
	testutil.Fails(t, m.Delete(t.Context(), "/", "dynamic"), shovel.ErrClosed)
	newManager(t, cfg).shows("dynamic running")
}

func TestStateFileHasOneManager(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("the lock needs Unix")
	}
	cfg := stateFile(t)
	first := newManager(t, cfg)
	first.put("kept", unreachable(t))
	_, err := shovel.NewManager(cfg)
	testutil.Fails(t, err, nil, "state.json", "in use")
	first.Close()
	newManager(t, cfg).shows("kept starting")
}
