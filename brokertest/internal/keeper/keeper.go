package keeper

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/rpc"
	"os"
	"os/signal"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/gofrs/flock"
	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/brokertest/internal/manage"
	"github.com/warren/warren/brokertest/internal/waitlist"
)

const (
	keeperEnv = "WARREN_TEST_KEEPER"
	// BootTimeout is how long a node may take to start or stop.
	BootTimeout = 3 * time.Minute
)

// keeperKind is the value of keeperEnv that makes this program a keeper.
var keeperKind = "native"

func init() { serveIfKeeper() }

func serveIfKeeper() {
	if os.Getenv(keeperEnv) != keeperKind {
		return
	}
	if err := serve(); err != nil {
		os.Exit(1)
	}
	os.Exit(0)
}

// Action is something to do to a node.
type Action string

// The actions.
const (
	Start  Action = "start"
	Stop   Action = "stop"
	Kill   Action = "kill"
	Pause  Action = "pause"
	Resume Action = "resume"
	Tool   Action = "tool"
)

// Order is an action on one node. Args is a Tool's name and arguments.
type Order struct {
	Action Action
	Node   int
	Args   []string
}

// A Driver runs nodes. Start returns before the node is ready; Stop and Kill
// return once it is gone.
type Driver interface {
	// Name is the Erlang node name of node i.
	Name(i int) string
	// Prepare writes the nodes' settings; nothing runs before it.
	Prepare(ctx context.Context, spec Spec, set Set) error
	Do(ctx context.Context, o Order) (string, error)
	Running(ctx context.Context, i int) bool
	LogTail(ctx context.Context, i int) string
	Close() error
}

// A keeper serves its exported methods over net/rpc.
type keeper struct {
	ctx   context.Context // ends with the client's pipe
	calls sync.RWMutex    // read-locked by each call in progress

	// Boot sets these before any order can arrive.
	spec      Spec
	set       Set
	locks     []*flock.Flock
	driver    Driver
	published bool
}

// eofNotifier reports the end of its input at once; net/rpc would first wait
// for the calls in progress.
type eofNotifier struct {
	io.Reader
	notify func()
}

func (r eofNotifier) Read(p []byte) (int, error) {
	n, err := r.Reader.Read(p)
	if err != nil {
		r.notify()
	}
	return n, err
}

func serve() error {
	// Without a handler, answering a dead client would end the keeper.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	alive, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	connected, hangUp := context.WithCancel(alive)
	defer hangUp()

	k := &keeper{ctx: connected}
	server := rpc.NewServer()
	if err := server.RegisterName("Keeper", k); err != nil {
		return err
	}
	go server.ServeConn(pipe{eofNotifier{os.Stdin, hangUp}, os.Stdout})
	<-connected.Done()
	k.calls.Lock() // for good
	_ = os.Stdout.Close()

	if k.published {
		k.linger(alive)
	}
	var err error
	if k.driver != nil {
		err = k.driver.Close()
	}
	if k.set.Dir != "" {
		err = errors.Join(err, os.RemoveAll(k.set.Dir))
	}
	for _, lock := range k.locks {
		_ = lock.Close()
	}
	return err
}

func (k *keeper) Boot(spec Spec, set *Set) (err error) {
	k.calls.RLock()
	defer k.calls.RUnlock()
	*set, err = k.boot(k.ctx, spec)
	return err
}

func (k *keeper) Do(o Order, out *string) (err error) {
	k.calls.RLock()
	defer k.calls.RUnlock()
	if o.Action == Start {
		return k.start(k.ctx, o.Node)
	}
	*out, err = k.driver.Do(k.ctx, o)
	return err
}

func (k *keeper) boot(ctx context.Context, spec Spec) (set Set, err error) {
	k.spec = spec
	if spec.Shared {
		// Another process's keeper may be booting the same broker.
		if lock, err := k.lock(ctx, sharedLock, func() (up bool) {
			set, up = spec.Home.Running(spec.Kind())
			return up
		}); lock == nil {
			return set, err
		}
		_ = os.Remove(spec.Home.path(stateFile))
	}
	running, err := k.lock(ctx, runLock, func() bool { return false })
	if err != nil {
		return Set{}, err
	}

	if k.driver, err = chooseDriver(ctx, spec); err != nil {
		return Set{}, err
	}
	if err := k.lay(ctx); err != nil {
		return Set{}, err
	}
	// A cluster forms fastest when each node finds the earlier ones up.
	group, groupCtx := errgroup.WithContext(ctx)
	if !spec.Standalone {
		group.SetLimit(1)
	}
	for i := range k.set.Nodes {
		group.Go(func() error {
			if err := k.start(groupCtx, i); err != nil || (i > 0 && !spec.Standalone) {
				return err
			}
			api := k.set.Nodes[i].API()
			if err := api.Put(groupCtx, manage.Fields{"password_hash": "", "tags": ""}, "users", CertUser); err != nil {
				return err
			}
			return api.Permit(groupCtx, "/", CertUser, ".*", ".*", ".*")
		})
	}
	if err := group.Wait(); err != nil {
		return Set{}, err
	}
	if k.set.Version, err = k.set.Nodes[0].API().Version(ctx); err != nil {
		return Set{}, err
	}
	if spec.Shared {
		err = errors.Join(k.publish(), running.Close())
	}
	return k.set, err
}

// lock waits for a lock, which lasts as long as the keeper. It gives nil once needless is true.
func (k *keeper) lock(ctx context.Context, name string, needless func() bool) (lock *flock.Flock, err error) {
	if waitErr := waitlist.Poll(ctx, func() bool {
		if lock, err = nil, nil; !needless() {
			lock, err = waitlist.TryLock(k.spec.Home.path(name))
		}
		return !errors.Is(err, waitlist.ErrLocked)
	}); waitErr != nil {
		return nil, waitErr
	}
	if lock != nil {
		k.locks = append(k.locks, lock)
	}
	return lock, err
}

// lay makes the directory, certificates, ports and settings.
func (k *keeper) lay(ctx context.Context) (err error) {
	k.set.Kind = k.spec.Kind()
	if k.set.Dir, err = os.MkdirTemp("", "brokertest-"); err != nil {
		return err
	}
	if err := writeCertificates(k.set.Dir); err != nil {
		return err
	}
	for i := range k.spec.Nodes {
		n := Node{Name: k.driver.Name(i)}
		for _, port := range []*int{&n.Stream, &n.StreamTLS, &n.AMQP, &n.AMQPTLS, &n.Management, &n.Dist} {
			if *port, err = freePort(ctx); err != nil {
				return err
			}
		}
		k.set.Nodes = append(k.set.Nodes, n)
	}
	return k.driver.Prepare(ctx, k.spec, k.set)
}

func (k *keeper) start(ctx context.Context, i int) error {
	ctx, cancel := context.WithTimeout(ctx, BootTimeout)
	defer cancel()
	if err := ctx.Err(); err != nil {
		return err
	}
	if _, err := k.driver.Do(ctx, Order{Action: Start, Node: i}); err != nil {
		return err
	}
	n := k.set.Nodes[i]
	var exited bool
	err := waitlist.Poll(ctx, func() bool {
		exited = !k.driver.Running(ctx, i)
		return exited || ready(ctx, n)
	})
	if exited {
		err = errors.New("it exited")
	}
	if err != nil {
		return fmt.Errorf("node %s did not start: %w; its log ends:\n%s", n.Name, err, k.driver.LogTail(k.ctx, i))
	}
	return nil
}

// ready reports whether the node has booted. The AMQP listener opens last. It
// must answer, not just accept, since Docker accepts on a container's behalf.
func ready(ctx context.Context, n Node) bool {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", Addr(n.AMQP))
	if err != nil {
		return false
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := io.WriteString(conn, "AMQP\x00\x00\x09\x01"); err != nil {
		return false
	}
	if _, err := conn.Read(make([]byte, 1)); err != nil {
		return false
	}
	_, err = n.API().Version(ctx) // fails for a moment after the port opens
	return err == nil
}

func (k *keeper) publish() error {
	data, err := json.Marshal(k.set)
	if err != nil {
		return err
	}
	// Readers take a partly written file for a missing one.
	err = os.WriteFile(k.spec.Home.path(stateFile), data, 0o600)
	k.published = err == nil
	return err
}

// linger returns when the shared broker is to end: it has been unused for the
// linger time, someone waits for a different broker, or the node has died. It stays,
// idle, through a private broker's time if anyone is waiting to use it afterwards.
func (k *keeper) linger(ctx context.Context) {
	withdraw := func() error { return os.Remove(k.spec.Home.path(stateFile)) }
	used := time.Now()
	tick := time.NewTicker(100 * time.Millisecond)
	defer tick.Stop()
	for done := false; !done; {
		select {
		case <-ctx.Done():
		case <-tick.C:
		}
		if ctx.Err() != nil || !k.driver.Running(ctx, 0) {
			_ = withdraw()
			return
		}
		// Withdrawing while the queue is frozen means that a later ticket
		// holder cannot find the broker that is about to end.
		err := k.spec.Home.Queue().Inspect(func(live []waitlist.Entry) error {
			wanted := slices.ContainsFunc(live, func(e waitlist.Entry) bool { return e.Kind == k.set.Kind })
			if wanted && (live[0].Kind == k.set.Kind || live[0].Kind == waitlist.Private) {
				used = time.Now()
				return nil
			}
			done = len(live) > 0 || time.Since(used) > k.spec.Linger
			if done {
				return withdraw()
			}
			return nil
		})
		done = done || err != nil
	}
}
