//go:build unix

// Package pgtest starts a throwaway PostgreSQL.
package pgtest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
)

// nobody runs the server when the caller is root, which PostgreSQL refuses.
const nobody = 65534

// script runs the server until its standard input closes, so that it ends with
// its parent, however that ends. Each line of input stops it, or starts it again.
const script = `
bin=$1 dir=$2 fsync=$3
"$bin/initdb" -D "$dir/data" -U postgres -A trust -E UTF8 --no-locale --no-sync >/dev/null || exit
up() { "$bin/postgres" -D "$dir/data" -k "$dir" -h '' -c fsync=$fsync -c log_min_messages=panic -c deadlock_timeout=50ms & pid=$!; }
down() { [ -z "$pid" ] || kill -$1 $pid; wait; pid=; }
up
while read command; do if [ "$command" = up ]; then up; else down INT; fi; done
down QUIT; rm -rf "$dir"`

// Server is a PostgreSQL that listens on a Unix socket alone.
type Server struct {
	// URL is its connection string.
	URL string

	dir    string
	life   io.WriteCloser
	exited chan struct{}
}

// Start returns a new server's connection string, and its Close.
func Start(ctx context.Context) (url string, stop func(), err error) {
	s, err := New(ctx)
	if err != nil {
		return "", nil, err
	}
	return s.URL, s.Close, nil
}

// New starts a server that does not wait for its disk.
func New(ctx context.Context) (*Server, error) { return start(ctx, "off") }

// NewDurable starts one that does, for measurements.
func NewDurable(ctx context.Context) (*Server, error) { return start(ctx, "on") }

func start(ctx context.Context, fsync string) (*Server, error) {
	bin, err := programs(ctx)
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "warren-pg")
	if err != nil {
		return nil, err
	}
	cmd := exec.CommandContext(context.WithoutCancel(ctx), "sh", "-c", script, "sh", bin, dir, fsync)
	cmd.Dir, cmd.Stderr, cmd.SysProcAttr = dir, os.Stderr, &syscall.SysProcAttr{Setpgid: true}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		err = os.Chown(dir, nobody, nobody)
	}
	life, pipeErr := cmd.StdinPipe()
	err = errors.Join(err, pipeErr)
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	s := &Server{URL: "user=postgres host=" + dir, dir: dir, life: life, exited: make(chan struct{})}
	go func() { _ = cmd.Wait(); close(s.exited) }()
	if err := s.await(ctx, true); err != nil {
		s.Close()
		return nil, fmt.Errorf("PostgreSQL in %s did not start: %w", bin, err)
	}
	return s, nil
}

// Close ends the server, and removes its data.
func (s *Server) Close() {
	_ = s.life.Close()
	<-s.exited
	_ = os.RemoveAll(s.dir)
}

// Down shuts the server down, which ends its connections. It returns once new ones are refused.
func (s *Server) Down(ctx context.Context) error {
	_, err := fmt.Fprintln(s.life, "down")
	return errors.Join(err, s.await(ctx, false))
}

// Up starts the server again after Down, with its data.
func (s *Server) Up(ctx context.Context) error {
	_, err := fmt.Fprintln(s.life, "up")
	return errors.Join(err, s.await(ctx, true))
}

// await waits until the server takes connections, or until it does not.
func (s *Server) await(ctx context.Context, up bool) error {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	for {
		c, err := pgx.Connect(ctx, s.URL)
		if err == nil {
			_ = c.Close(ctx)
		}
		if up == (err == nil) {
			return ctx.Err()
		}
		select {
		case <-time.After(20 * time.Millisecond):
		case <-s.exited:
			return errors.Join(errors.New("it has exited"), err)
		case <-ctx.Done():
			return errors.Join(ctx.Err(), err)
		}
	}
}

// programs finds the directory that has initdb and postgres.
func programs(ctx context.Context) (string, error) {
	if path, err := exec.LookPath("initdb"); err == nil {
		return filepath.Dir(path), nil
	}
	if debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb"); len(debian) > 0 {
		return filepath.Dir(debian[len(debian)-1]), nil
	}
	cache, err := os.UserCacheDir()
	if err != nil || os.Geteuid() == 0 { // Root's own cache is closed to nobody.
		cache = "/var/cache"
	}
	prefix := filepath.Join(cache, "warren", "postgresql")
	if _, err := os.Stat(filepath.Join(prefix, "bin", "initdb")); err == nil {
		return filepath.Join(prefix, "bin"), nil
	}
	for _, tool := range []string{"micromamba", "mamba", "conda"} {
		if _, err := exec.LookPath(tool); err != nil {
			continue
		}
		out, err := exec.CommandContext(ctx, tool, "create", "--yes", "--prefix", prefix, "--override-channels", "--channel", "conda-forge", "postgresql").CombinedOutput()
		if err != nil {
			return "", fmt.Errorf("install PostgreSQL with %s: %w\n%s", tool, err, out)
		}
		return filepath.Join(prefix, "bin"), nil
	}
	return "", errors.New("no PostgreSQL: install it (apt install postgresql), or put micromamba on PATH")
}
