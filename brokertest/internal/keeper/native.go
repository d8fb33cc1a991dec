package keeper

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/warren/warren/brokertest/internal/waitlist"
)

const loopbackOnly = "-kernel inet_dist_use_interface {127,0,0,1}"

// native runs nodes as child processes.
type native struct {
	installation
	set  Set
	env  []string
	epmd *process

	mu    sync.Mutex
	nodes []*process // nil until first started
}

// process is a child and the news of its end.
type process struct {
	*os.Process
	life context.Context
}

func spawn(ctx context.Context, env []string, log, program string, args ...string) (*process, error) {
	out, err := os.OpenFile(log, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	if err != nil {
		return nil, err
	}
	defer out.Close()
	cmd := exec.CommandContext(context.WithoutCancel(ctx), program, args...)
	cmd.Env, cmd.Dir, cmd.Stdout, cmd.Stderr = env, filepath.Dir(log), out, out
	cmd.SysProcAttr = tied()
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	life, end := context.WithCancel(context.Background())
	go func() {
		_ = cmd.Wait()
		end()
	}()
	return &process{cmd.Process, life}, nil
}

// Output runs a command. If that fails, the error has the end of what it printed.
func Output(cmd *exec.Cmd) (string, error) {
	out, err := cmd.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("%w: %s", err, Tail(out))
	}
	return string(out), nil
}

func (p *process) running() bool { return p != nil && p.life.Err() == nil }

func (p *process) kill() {
	if p.running() {
		_ = signalGroup(p.Pid, Kill)
		<-p.life.Done()
	}
}

func (*native) Name(i int) string { return fmt.Sprintf("n%d@localhost", i) }

func (d *native) dir(i int) string { return filepath.Join(d.set.Dir, "n"+strconv.Itoa(i)) }

func (d *native) Prepare(ctx context.Context, spec Spec, set Set) error {
	d.set, d.nodes = set, make([]*process, len(set.Nodes))
	epmdPort, err := freePort(ctx)
	if err != nil {
		return err
	}
	d.env = slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "RABBITMQ_") || strings.HasPrefix(v, "ERL_")
	})
	d.env = append(d.env, "HOME="+set.Dir, "ERL_EPMD_PORT="+strconv.Itoa(epmdPort), "ERL_EPMD_ADDRESS="+Host,
		"ERL_CRASH_DUMP_SECONDS=0", "ERL_FLAGS=-start_epmd false "+ErlangFlags, "ELIXIR_ERL_OPTIONS=+fnu",
		"RABBITMQ_CONF_ENV_FILE="+filepath.Join(set.Dir, "none.conf"),
		"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS="+loopbackOnly+spec.GroupTimeoutFlag(),
		fmt.Sprintf("RABBITMQ_CTL_ERL_ARGS=%s -kernel net_ticktime %d", loopbackOnly, TickTime),
		// The start script then becomes the Erlang VM, not its parent.
		"RUNNING_UNDER_SYSTEMD=true")
	epmd := "epmd"
	if d.bin != "" {
		d.env = append(d.env, "PATH="+d.bin+string(os.PathListSeparator)+os.Getenv("PATH"))
		epmd = filepath.Join(d.bin, epmd)
	}
	if err := os.WriteFile(filepath.Join(set.Dir, cookie), []byte(rand.Text()), 0o400); err != nil {
		return err
	}
	for i := range set.Nodes {
		if err := errors.Join(
			os.Mkdir(d.dir(i), 0o700),
			os.WriteFile(filepath.Join(d.dir(i), "rabbitmq.conf"), []byte(NodeConf(spec, set, i, Host, set.Dir)), 0o600),
			os.WriteFile(filepath.Join(d.dir(i), "enabled_plugins"), []byte(EnabledPlugins(spec)), 0o600),
		); err != nil {
			return err
		}
	}
	log := filepath.Join(set.Dir, "epmd.log")
	if d.epmd, err = spawn(ctx, d.env, log, epmd); err != nil {
		return err
	}
	err = waitlist.Poll(ctx, func() bool {
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", Addr(epmdPort))
		if err == nil {
			_ = conn.Close()
		}
		return err == nil || !d.epmd.running()
	})
	if !d.epmd.running() {
		out, _ := os.ReadFile(log)
		return fmt.Errorf("epmd exited: %s", Tail(out))
	}
	return err
}

func (d *native) nodeEnv(i int) []string {
	in := func(name string) string { return filepath.Join(d.dir(i), name) }
	return append(slices.Clone(d.env),
		"RABBITMQ_NODENAME="+d.Name(i),
		"RABBITMQ_DIST_PORT="+strconv.Itoa(d.set.Nodes[i].Dist),
		"RABBITMQ_CONFIG_FILE="+in("rabbitmq.conf"),
		"RABBITMQ_ADVANCED_CONFIG_FILE="+in("advanced.config"),
		"RABBITMQ_ENABLED_PLUGINS_FILE="+in("enabled_plugins"),
		"RABBITMQ_MNESIA_BASE="+in("data"),
		"RABBITMQ_LOG_BASE="+in("log"),
		"RABBITMQ_PID_FILE="+in("pid"))
}

func (d *native) process(i int) *process {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.nodes[i]
}

func (d *native) Running(_ context.Context, i int) bool { return d.process(i).running() }

func (d *native) Do(ctx context.Context, o Order) (string, error) {
	if o.Action == Tool {
		cmd := exec.CommandContext(ctx, filepath.Join(d.sbin, o.Args[0]), o.Args[1:]...)
		cmd.Env = d.nodeEnv(o.Node)
		return Output(cmd)
	}
	if o.Action == Start {
		return "", d.start(ctx, o.Node)
	}
	p := d.process(o.Node)
	if !p.running() {
		if o.Action == Kill || o.Action == Stop {
			return "", nil
		}
		return "", errors.New("the node is not running")
	}
	if err := signalGroup(p.Pid, o.Action); err != nil || o.Action == Pause || o.Action == Resume {
		return "", err
	}
	select {
	case <-p.life.Done():
		return "", nil
	case <-ctx.Done():
		return "", ctx.Err()
	}
}

func (d *native) start(ctx context.Context, i int) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.nodes[i].running() {
		d.nodes[i], err = spawn(ctx, d.nodeEnv(i), filepath.Join(d.dir(i), "console.log"), filepath.Join(d.sbin, "rabbitmq-server"))
	}
	return err
}

func (d *native) LogTail(_ context.Context, i int) string {
	log, _ := os.ReadFile(filepath.Join(d.dir(i), "log", d.Name(i)+".log"))
	console, _ := os.ReadFile(filepath.Join(d.dir(i), "console.log"))
	return Tail(log) + Tail(console)
}

func (d *native) Close() error {
	for i := range d.nodes {
		d.process(i).kill()
	}
	d.epmd.kill()
	return nil
}
