package keeper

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
)

const containerConfDir = "/etc/rabbitmq"

// docker runs each node in a container that publishes the same port numbers
// on loopback, so that they survive a restart.
type docker struct {
	image   string
	network *testcontainers.DockerNetwork
	nodes   []testcontainers.Container
}

// dockerUsable asks the docker command, because testcontainers is slow to give
// up, and may panic, when there is no engine.
func dockerUsable(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	out, err := exec.CommandContext(ctx, "docker", "version", "--format", "{{.Server.Os}}").Output()
	if err != nil || strings.TrimSpace(string(out)) != "linux" {
		return errors.New("no engine for Linux containers answers")
	}
	return nil
}

func (*docker) name(i int) string { return fmt.Sprintf("rabbit@n%d", i) }

func (d *docker) prepare(ctx context.Context, spec Spec, set Set) (err error) {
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
			text("conf.d/90-brokertest.conf", nodeConf(spec, set, i, "0.0.0.0", containerConfDir)),
			text("enabled_plugins", enabledPlugins(spec)),
		}
		for _, name := range []string{CAFile, serverCertFile, serverKeyFile} {
			files = append(files, testcontainers.ContainerFile{
				HostFilePath: filepath.Join(set.Dir, name), ContainerFilePath: path.Join(containerConfDir, name), FileMode: 0o644,
			})
		}
		var exposed []string
		bindings := mobynet.PortMap{}
		for _, port := range []int{n.Stream, n.StreamTLS, n.AMQP, n.AMQPTLS, n.Management} {
			number := strconv.Itoa(port)
			exposed = append(exposed, number+"/tcp")
			bindings[mobynet.MustParsePort(number+"/tcp")] = []mobynet.PortBinding{{HostIP: netip.MustParseAddr(Host), HostPort: number}}
		}
		c, err := testcontainers.GenericContainer(ctx, testcontainers.GenericContainerRequest{
			ContainerRequest: testcontainers.ContainerRequest{
				Image: d.image,
				Env: map[string]string{
					"RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": erlangFlags + spec.groupTimeout() + " -setcookie " + secret,
					"RABBITMQ_CTL_ERL_ARGS":               fmt.Sprintf("-setcookie %s -kernel net_ticktime %d", secret, tickTime),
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

func (d *docker) do(ctx context.Context, o Order) (string, error) {
	c := d.nodes[o.Node]
	stopWithin := func(grace time.Duration) error { return c.Stop(ctx, &grace) }
	cli := func(args ...string) (string, error) { return output(exec.CommandContext(ctx, "docker", args...)) }
	switch o.Action {
	case Start:
		return "", c.Start(ctx)
	case Stop:
		return "", stopWithin(bootTimeout)
	case Kill:
		return "", stopWithin(0)
	case Pause:
		return cli("pause", c.GetContainerID())
	case Resume:
		return cli("unpause", c.GetContainerID())
	default:
		return cli(append([]string{"exec", "--user", "rabbitmq", c.GetContainerID()}, o.Args...)...)
	}
}

func (d *docker) running(ctx context.Context, i int) bool {
	state, err := d.nodes[i].State(ctx)
	return err == nil && state.Running
}

func (d *docker) logTail(ctx context.Context, i int) string {
	logs, err := d.nodes[i].Logs(ctx)
	if err != nil {
		return err.Error()
	}
	defer logs.Close()
	out, _ := io.ReadAll(logs)
	return tail(out)
}

func (d *docker) close() error {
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
