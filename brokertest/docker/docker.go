// Package docker lets package brokertest run RabbitMQ in containers, through testcontainers-go.
// It is untested. Import it for its effect, from any file of the tests:
//
//	import _ "github.com/warren/warren/brokertest/docker"
//
// It is a package of its own so that tests which do not use it do not depend on its modules.
package docker

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os/exec"
	"path"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/moby/moby/api/types/container"
	mobynet "github.com/moby/moby/api/types/network"
	"github.com/testcontainers/testcontainers-go"
	"github.com/testcontainers/testcontainers-go/network"

	"github.com/warren/warren/brokertest/internal/keeper"
)

const containerConfDir = "/etc/rabbitmq"

// docker runs each node in a container that publishes the same port numbers
// on loopback, so that they survive a restart.
type docker struct {
	image   string
	network *testcontainers.DockerNetwork
	nodes   []testcontainers.Container
}

func init() { keeper.UseDocker(open) }

// open asks the docker command, because testcontainers is slow to give
// up, and may panic, when there is no engine.
func open(ctx context.Context, version string) (keeper.Driver, error) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	out, err := exec.CommandContext(ctx, "docker", "version", "--format", "{{.Server.Os}}").Output()
	if err != nil || strings.TrimSpace(string(out)) != "linux" {
		return nil, errors.New("no engine for Linux containers answers")
	}
	return &docker{image: "rabbitmq:" + version + "-management"}, nil
}

func (*docker) Name(i int) string { return fmt.Sprintf("rabbit@n%d", i) }

func (d *docker) Prepare(ctx context.Context, spec keeper.Spec, set keeper.Set) (err error) {
	if d.network, err = network.New(ctx); err != nil {
		return err
	}
	secret := rand.Text()
	for i, n := range set.Nodes {
		host := "n" + strconv.Itoa(i)
		text := func(name, content string) testcontainers.ContainerFile {
			return testcontainers.ContainerFile{Reader: strings.NewReader(content), ContainerFilePath: path.Join(containerConfDir, name), FileMode: 0o644}
		}
		files := []testcontainers.ContainerFile{
			text("conf.d/90-brokertest.conf", keeper.NodeConf(spec, set, i, "0.0.0.0", containerConfDir)),
			text("enabled_plugins", keeper.EnabledPlugins(spec)),
		}
		for _, name := range []string{keeper.CAFile, keeper.ServerCertFile, keeper.ServerKeyFile} {
			files = append(files, testcontainers.ContainerFile{
				HostFilePath: filepath.Join(set.Dir, name), ContainerFilePath: path.Join(containerConfDir, name), FileMode: 0o644,
			})
		}
		var exposed []string
		bindings := mobynet.PortMap{}
		for _, port := range []int{n.Stream, n.StreamTLS, n.AMQP, n.AMQPTLS, n.Management} {
			number := strconv.Itoa(port)
			exposed = append(exposed, number+"/tcp")
			bindings[mobynet.MustParsePort(number+"/tcp")] = []mobynet.PortBinding{{HostIP: netip.MustParseAddr(keeper.Host), HostPort: number}}
		}
		c, err := testcontainers.GenericContainer(ctx, testcontainers.GenericContainerRequest{
			ContainerRequest: testcontainers.ContainerRequest{
				Image: d.image,
				Env: map[string]string{
					"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": keeper.ErlangFlags + spec.GroupTimeoutFlag() + " -setcookie " + secret,
					"RABBITMQ_CTL_ERL_ARGS":               fmt.Sprintf("-setcookie %s -kernel net_ticktime %d", secret, keeper.TickTime),
				},
				Files:              files,
				ExposedPorts:       exposed,
				Networks:           []string{d.network.Name},
				NetworkAliases:     map[string][]string{d.network.Name: {host}},
				ConfigModifier:     func(c *container.Config) { c.Hostname = host },
				HostConfigModifier: func(c *container.HostConfig) { c.PortBindings = bindings },
			},
		})
		if err != nil {
			return errors.Join(err, testcontainers.TerminateContainer(c))
		}
		d.nodes = append(d.nodes, c)
	}
	return nil
}

func (d *docker) Do(ctx context.Context, o keeper.Order) (string, error) {
	c := d.nodes[o.Node]
	stopWithin := func(grace time.Duration) error { return c.Stop(ctx, &grace) }
	cli := func(args ...string) (string, error) {
		return keeper.Output(exec.CommandContext(ctx, "docker", args...))
	}
	switch o.Action {
	case keeper.Start:
		return "", c.Start(ctx)
	case keeper.Stop:
		return "", stopWithin(keeper.BootTimeout)
	case keeper.Kill:
		return "", stopWithin(0)
	case keeper.Pause:
		return cli("pause", c.GetContainerID())
	case keeper.Resume:
		return cli("unpause", c.GetContainerID())
	default:
		return cli(append([]string{"exec", "--user", "rabbitmq", c.GetContainerID()}, o.Args...)...)
	}
}

func (d *docker) Running(ctx context.Context, i int) bool {
	state, err := d.nodes[i].State(ctx)
	return err == nil && state.Running
}

func (d *docker) LogTail(ctx context.Context, i int) string {
	logs, err := d.nodes[i].Logs(ctx)
	if err != nil {
		return err.Error()
	}
	defer logs.Close()
	out, _ := io.ReadAll(logs)
	return keeper.Tail(out)
}

func (d *docker) Close() error {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	var err error
	for _, c := range d.nodes {
		err = errors.Join(err, c.Terminate(ctx, testcontainers.StopTimeout(0)))
	}
	if d.network != nil {
		err = errors.Join(err, d.network.Remove(ctx))
	}
	return err
}
