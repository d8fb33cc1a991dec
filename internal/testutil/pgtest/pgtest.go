//go:build unix

// Package pgtest starts a throwaway PostgreSQL.
package pgtest

import (
	"context"
	"errors"
	"fmt"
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
// its parent, however that ends.
const script = `
"$1/initdb" -D "$2/data" -U postgres -A trust -E UTF8 --no-locale --no-sync >/dev/null || exit
"$1/postgres" -D "$2/data" -k "$2" -h '' -F -c log_min_messages=panic -c deadlock_timeout=50ms &
read _; kill -QUIT $!; wait; rm -rf "$2"`

// Start returns the server's connection string, and a function that ends it and
// removes its data. It listens on a Unix socket alone.
func Start(ctx context.Context) (url string, stop func(), err error) {
	bin, err := programs(ctx)
	if err != nil {
		return "", nil, err
	}
	dir, err := os.MkdirTemp("", "warren-pg")
	if err != nil {
		return "", nil, err
	}
	cmd := exec.CommandContext(context.WithoutCancel(ctx), "sh", "-c", script, "sh", bin, dir)
	cmd.Dir, cmd.Stderr, cmd.SysProcAttr = dir, os.Stderr, &syscall.SysProcAttr{Setpgid: true}
	if os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
		err = os.Chown(dir, nobody, nobody)
	}
	life, pipeErr := cmd.StdinPipe()
	if err = errors.Join(err, pipeErr); err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return "", nil, errors.Join(err, os.RemoveAll(dir))
	}
	exited := make(chan struct{})
	go func() { _ = cmd.Wait(); close(exited) }()
	url, stop = "user=postgres host="+dir, func() { _ = life.Close(); <-exited; _ = os.RemoveAll(dir) }
	for deadline := time.After(time.Minute); ; {
		c, err := pgx.Connect(ctx, url)
		if err == nil {
			return url, stop, c.Close(ctx)
		}
		select {
		case <-time.After(20 * time.Millisecond):
			continue
		case <-exited:
		case <-deadline:
		case <-ctx.Done():
		}
		stop()
		return "", nil, fmt.Errorf("PostgreSQL in %s did not start: %w", bin, err)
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
