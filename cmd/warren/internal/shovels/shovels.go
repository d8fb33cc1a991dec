// Package shovels holds warren shovel, which runs shovels and manages them over HTTP.
package shovels

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/internal/config"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/shovel"
	"github.com/warren/warren/superstream"
)

type app struct{ *cli.App }

// Command returns warren shovel.
func Command(shared *cli.App) *cobra.Command {
	a := &app{shared}
	return cli.Group("shovel", "Move messages between brokers, queues and streams",
		"  warren shovel run --config shovels.yaml --listen 127.0.0.1:15680\n  warren shovel status --api http://127.0.0.1:15680",
		a.Monitored(a.shovelRunCommand()), a.shovelPutCommand(), a.shovelDeleteCommand(), a.shovelStatusCommand())
}

// shovelFlags are those of warren shovel run.
type shovelFlags struct {
	config, state                    string
	listen, user, passwordFile, cert string
	key                              string
}

func (a *app) shovelRunCommand() *cobra.Command {
	var f shovelFlags
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run shovels from a file, and those put through the listener",
		Long: `Run the shovels in --config, which SIGHUP reads again, and those put through --listen, which --state keeps.
Without --listen it exits once every shovel has ended: with 1 if any was terminated.

  shovels:
    orders:
      src-uri: amqp://guest:guest@a.example.com
      src-queue: orders
      dest-uri: rabbitmq-stream://guest:guest@b.example.com
      dest-super-stream: orders
      dest-key: field:customer`,
		Example: "  warren shovel run --config shovels.yaml\n  warren shovel run --listen 127.0.0.1:15680 --state shovels.json",
		Args:    cli.Arguments(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if f.config == "" && f.listen == "" && f.state == "" {
				return cli.Usagef("give --config, --listen or --state")
			}
			return cli.ConfigAsUsage(a.runShovels(cmd.Context(), f))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&f.config, "config", "", "YAML or JSON `FILE` of static shovels, or a broker's exported definitions")
	flags.StringVar(&f.state, "state", "", "`FILE` that keeps the dynamic shovels, with their passwords, across restarts")
	flags.StringVar(&f.listen, "listen", "", "serve the Shovel plugin's HTTP routes at `ADDR`; any but a loopback one needs a user and a password")
	flags.StringVar(&f.user, "listen-user", "", "the listener's `USER` (WARREN_LISTEN_USER)")
	flags.StringVar(&f.passwordFile, "listen-password-file", "", "`FILE` with the listener's password (or WARREN_LISTEN_PASSWORD itself)")
	flags.StringVar(&f.cert, "listen-cert", "", "PEM `FILE` of a certificate, to serve HTTPS")
	flags.StringVar(&f.key, "listen-key", "", "PEM `FILE` of its key (default: the certificate's file)")
	return cmd
}

func (a *app) runShovels(ctx context.Context, f shovelFlags) error {
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	defer signal.Stop(reload)

	// Everything is checked before any shovel starts.
	listen, listenErr := a.listenConfig(f)
	static, staticErr := a.readShovels(f.config)
	opts, optsErr := a.shovelOptions()
	if err := cmp.Or(listenErr, staticErr, optsErr); err != nil {
		return err
	}
	changed := make(chan struct{}, 1)
	opts.OnState = func(s shovel.Status) {
		a.Notef("shovel %s is %s", cli.Safe(s.Name), s.State)
		select {
		case changed <- struct{}{}:
		default:
		}
	}
	m, err := shovel.NewManager(shovel.ManagerConfig{StateFile: f.state, Options: opts})
	if err != nil {
		return cli.Usage(err)
	}
	defer m.Close()
	if f.listen != "" {
		l, err := m.Listen(ctx, listen)
		if err != nil {
			return err
		}
		defer closeListener(l)
		a.Notef("listening on %s", l.Addr())
	}
	if err := m.SetStatic(ctx, static); err != nil {
		return cli.Usage(err)
	}
	if err := a.watchShovels(m); err != nil {
		return err
	}
	defer a.Progress("moved", func() int64 { return forwarded(m.Status()) })()
	for {
		if all := m.Status(); f.listen == "" && !slices.ContainsFunc(all, active) {
			a.Notef("%s moved", cli.Counted(forwarded(all), "message"))
			return terminations(all)
		}
		select {
		case <-ctx.Done():
			if f.listen == "" && hasEnd(m) {
				m.Close()
				return cli.Interrupted(cli.Counted(forwarded(m.Status()), "message"))
			}
			return nil
		case <-changed:
		case <-reload:
			static, err = a.readShovels(f.config)
			if err == nil {
				err = m.SetStatic(ctx, static)
			}
			if err == nil {
				a.Notef("reloaded %s", cli.Counted(int64(len(static)), "shovel"))
			} else if ctx.Err() == nil {
				a.Log.Error("the config file was not reloaded, and the shovels go on as they were", "error", cli.HidePasswords(err.Error()))
			}
		}
	}
}

func closeListener(l *shovel.Listener) {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	_ = l.Close(ctx) // A request that is cut short has still taken effect.
}

func active(s shovel.Status) bool { return s.State == shovel.Starting || s.State == shovel.Running }

// hasEnd reports whether every shovel that is still at work has a src-delete-after.
func hasEnd(m *shovel.Manager) bool {
	return !slices.ContainsFunc(m.Status(), func(s shovel.Status) bool {
		def, _ := m.Get(s.VHost, s.Name) // Only a terminated one can lack its definition.
		return active(s) && cmp.Or(def.SrcDeleteAfter, shovel.Never) == shovel.Never
	})
}

func forwarded(all []shovel.Status) (n int64) {
	for _, s := range all {
		n += s.Forwarded
	}
	return n
}

func terminations(all []shovel.Status) (err error) {
	for _, s := range all {
		if s.State == shovel.Terminated {
			err = errors.Join(err, fmt.Errorf("shovel %q was terminated: %s", s.Name, s.Error))
		}
	}
	return err
}

func (a *app) readShovels(path string) (map[string]shovel.Definition, error) {
	if path == "" {
		return nil, nil
	}
	text, err := cli.ReadText(path)
	if err != nil {
		return nil, cli.Usage(err)
	}
	if isExport(text) {
		return a.readExport(path, text)
	}
	var file struct {
		Shovels map[string]shovel.Definition `json:"shovels"`
	}
	err = a.ReadConfig(path, func(root *config.Node) error {
		if err := root.Decode(&file); err != nil {
			return err
		} else if root.Member("shovels") == nil {
			return errors.New("the key shovels is missing")
		}
		members, _ := root.Member("shovels").Members()
		for _, n := range members {
			if err := file.Shovels[n.Key].Validate(); err != nil {
				return n.Errorf("%w", err)
			}
		}
		return nil
	})
	return file.Shovels, err
}

// isExport reports whether a file is a broker's exported definitions. What is wrong with one
// that does not parse is reported when it is read as a config file.
func isExport(text []byte) bool {
	root, err := config.Parse(text, nil)
	return err == nil && root.Member("shovels") == nil && cmp.Or(root.Member("parameters"), root.Member("rabbit_version")) != nil
}

func (a *app) readExport(path string, text []byte) (map[string]shovel.Definition, error) {
	local, err := a.AMQPURL()
	if err != nil {
		return nil, err
	}
	definitions, err := shovel.ParseExport(text, local)
	if err != nil {
		return nil, cli.Usagef("%s: %w", path, err)
	}
	return definitions, nil
}

// shovelOptions gives the global TLS flags to every end whose URI asks for TLS.
func (a *app) shovelOptions() (shovel.Options, error) {
	secure, err := a.TLSConfig()
	return shovel.Options{
		Logger: a.Log,
		Reader: a.Telemetry.Reader, Publisher: a.Telemetry.Publisher, Producer: a.Telemetry.Producer, Consumer: a.Telemetry.Consumer,
		Connection: func(c *queue.Connection) {
			a.Telemetry.Connection(c)
			if strings.HasPrefix(strings.ToLower(c.URL), "amqps:") {
				c.TLS, c.ExternalAuth = secure, a.ExternalAuth
			}
		},
		Cluster: func(c *superstream.Config) {
			a.Telemetry.Cluster(c)
			c.LoadBalancer = a.LoadBalancer
			if strings.HasPrefix(strings.ToLower(c.URLs[0]), "rabbitmq-stream+tls:") {
				c.TLS, c.ExternalAuth = secure, a.ExternalAuth
			}
		},
	}, err
}

func (a *app) listenConfig(f shovelFlags) (shovel.ListenConfig, error) {
	cfg := shovel.ListenConfig{Addr: f.listen, Username: cmp.Or(f.user, a.Getenv("WARREN_LISTEN_USER")), Password: a.Getenv("WARREN_LISTEN_PASSWORD")}
	if f.listen == "" {
		if f.user+f.passwordFile+f.cert+f.key != "" {
			return cfg, cli.Usagef("the other --listen flags need --listen")
		}
		return cfg, nil
	}
	if f.passwordFile != "" {
		text, err := cli.ReadText(f.passwordFile)
		if err != nil {
			return cfg, cli.Usagef("--listen-password-file: %w", err)
		}
		cfg.Password = strings.Trim(string(text), "\n")
	}
	if f.cert != "" || f.key != "" {
		pair, err := tls.LoadX509KeyPair(f.cert, cmp.Or(f.key, f.cert))
		if err != nil {
			return cfg, cli.Usagef("--listen-cert and --listen-key: %w", err)
		}
		cfg.TLS = &tls.Config{MinVersion: tls.VersionTLS12, Certificates: []tls.Certificate{pair}}
	}
	if err := cfg.Validate(); err != nil {
		return cfg, cli.Usagef("--listen: %w (credentials are --listen-user and --listen-password-file, or WARREN_LISTEN_USER and WARREN_LISTEN_PASSWORD)", err)
	}
	return cfg, nil
}
