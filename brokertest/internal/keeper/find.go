package keeper

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
)

// installation is a RabbitMQ on this machine.
type installation struct {
	sbin string // its scripts
	bin  string // Erlang's programs; empty if they are on PATH
}

// openDocker gives the driver for containers.
var openDocker = func(context.Context, string) (Driver, error) {
	return nil, errors.New("the tests must also import Warren's package brokertest/docker")
}

// UseDocker is called when package docker starts, which is after this one. A keeper that is to
// have that driver begins to serve only then.
func UseDocker(open func(ctx context.Context, version string) (Driver, error)) {
	openDocker, keeperKind = open, "docker"
	serveIfKeeper()
}

// chooseDriver finds a way to run RabbitMQ: PATH, then Docker, then conda-forge.
func chooseDriver(ctx context.Context, spec Spec) (Driver, error) {
	version := cmp.Or(spec.Version, DefaultVersion)
	found, pathErr := onPath(spec.Version)
	if pathErr == nil {
		return &native{installation: found}, nil
	}
	containers, dockerErr := openDocker(ctx, version)
	if dockerErr == nil {
		return containers, nil
	}
	found, condaErr := fromConda(ctx, spec.Home, version)
	if condaErr == nil {
		return &native{installation: found}, nil
	}
	return nil, fmt.Errorf(`no RabbitMQ to run. Any one of these gives you one:
  - set WARREN_TEST_URL to a running broker (for tests that do not need a private one)
  - put rabbitmq-server 3.13 or later on PATH (%w)
  - start Docker (%w)
  - install micromamba, mamba or conda (%w)
go test -short skips the tests that need a broker`, pathErr, dockerErr, condaErr)
}

var errWindows = errors.New("not supported on Windows")

func onPath(want string) (installation, error) {
	if runtime.GOOS == "windows" {
		return installation{}, errWindows
	}
	script, err := exec.LookPath("rabbitmq-server")
	if err != nil {
		return installation{}, errors.New("none found")
	}
	// Packages put a wrapper on PATH, which may switch to the rabbitmq user.
	prefix := filepath.Dir(filepath.Dir(script))
	for _, candidate := range []string{
		script,
		filepath.Join(prefix, "lib/rabbitmq/sbin/rabbitmq-server"),
		filepath.Join(prefix, "lib/rabbitmq/bin/rabbitmq-server"),
	} {
		resolved, err := filepath.EvalSymlinks(candidate)
		if err != nil {
			continue
		}
		sbin := filepath.Dir(resolved)
		version := installedVersion(sbin)
		var major, minor int
		if _, err := fmt.Sscanf(version, "%d.%d", &major, &minor); err != nil {
			continue
		}
		if major < 3 || (major == 3 && minor < 13) || (want != "" && version != want) {
			return installation{}, fmt.Errorf("%s is version %s", script, version)
		}
		if _, err := exec.LookPath("epmd"); err != nil {
			return installation{}, errors.New("the Erlang programs are not on PATH")
		}
		return installation{sbin: sbin}, nil
	}
	return installation{}, fmt.Errorf("cannot tell the version of %s", script)
}

// installedVersion reads the version from a plug-in's name: much faster than
// asking a tool.
func installedVersion(sbin string) string {
	plugins, _ := os.ReadDir(filepath.Join(filepath.Dir(sbin), "plugins"))
	for _, plugin := range plugins {
		if version, ok := strings.CutPrefix(plugin.Name(), "rabbitmq_stream-"); ok {
			return strings.TrimSuffix(version, ".ez")
		}
	}
	return ""
}

// fromConda installs the version once. The caller holds the run lock.
func fromConda(ctx context.Context, home Home, version string) (installation, error) {
	if runtime.GOOS == "windows" {
		return installation{}, errWindows
	}
	prefix := home.path("rabbitmq-" + version)
	found := installation{sbin: filepath.Join(prefix, "lib/rabbitmq/sbin"), bin: filepath.Join(prefix, "bin")}
	complete := filepath.Join(prefix, ".complete")
	if _, err := os.Stat(complete); err == nil {
		return found, nil
	}
	for _, name := range []string{"micromamba", "mamba", "conda"} {
		tool, err := exec.LookPath(name)
		if err != nil {
			continue
		}
		if err := os.RemoveAll(prefix); err != nil { // an interrupted installation
			return installation{}, err
		}
		_, err = Output(exec.CommandContext(ctx, tool, "create", "--yes", "--quiet", "--prefix", prefix,
			"--override-channels", "--channel", "conda-forge", "rabbitmq-server="+version))
		if err != nil {
			return installation{}, fmt.Errorf("%s could not install rabbitmq-server %s: %w", name, version, err)
		}
		return found, os.WriteFile(complete, nil, 0o600)
	}
	return installation{}, errors.New("none found")
}
