package cli

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/spf13/cobra"
	exporter "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/metric"
	nometrics "go.opentelemetry.io/otel/metric/noop"
	sdk "go.opentelemetry.io/otel/sdk/metric"
	notraces "go.opentelemetry.io/otel/trace/noop"

	"github.com/warren/warren/internal/buildinfo"
	"github.com/warren/warren/shovel"
	"github.com/warren/warren/telemetry"
)

// monitor is what a long-running command tells of itself.
type monitor struct {
	Telemetry *telemetry.Telemetry // nil, which does nothing, without --metrics-listen
	Meter     metric.Meter         // for a command's own instruments
	check     atomic.Pointer[func() error]
}

// Healthy sets the health check, which fails until then. It is called from
// other goroutines.
func (m *monitor) Healthy(check func() error) { m.check.Store(&check) }

func (m *monitor) serveHealth(w http.ResponseWriter, _ *http.Request) {
	err := errors.New("starting")
	if check := m.check.Load(); check != nil {
		err = (*check)()
	}
	if err != nil {
		http.Error(w, HidePasswords(Safe(err.Error())), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

// Monitored gives cmd, whose RunE is set, the flag --metrics-listen.
func (a *App) Monitored(cmd *cobra.Command) *cobra.Command {
	address := cmd.Flags().String("metrics-listen", "", "serve Prometheus /metrics and /healthz at `ADDR`, such as 127.0.0.1:9464")
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		a.Meter = (nometrics.Meter{})
		if *address != "" {
			stop, err := a.serveMetrics(cmd.Context(), *address)
			if err != nil {
				return err
			}
			defer stop()
		}
		return run(cmd, args)
	}
	return cmd
}

func (a *App) serveMetrics(ctx context.Context, address string) (stop func(), err error) {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return nil, Usagef("--metrics-listen is %q; use HOST:PORT, or :PORT for every interface", address)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo(), exporter.WithoutTargetInfo())
	if err != nil {
		return nil, err
	}
	// It has no goroutine to stop. Its series are bounded by the partitions and groups, and
	// those can be more than the default limit.
	provider := sdk.NewMeterProvider(sdk.WithReader(reader), sdk.WithCardinalityLimit(0))
	a.Meter = provider.Meter(buildinfo.Module + "/cmd/warren")
	a.Telemetry, err = telemetry.New(telemetry.Config{MeterProvider: provider, TracerProvider: notraces.NewTracerProvider()})
	if err != nil {
		return nil, err
	}

	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("--metrics-listen: %w", err)
	}
	routes := http.NewServeMux()
	routes.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{MaxRequestsInFlight: 4}))
	routes.HandleFunc("GET /healthz", a.serveHealth)
	server := &http.Server{
		Handler: routes, ErrorLog: slog.NewLogLogger(a.Log.Handler(), slog.LevelWarn),
		ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			a.Log.Error("metrics are no longer served", "error", err)
		}
	})
	a.Notef("metrics are at http://%s/metrics", listener.Addr())
	return func() {
		_ = server.Close()
		serving.Wait()
	}, nil
}

// stallLimit is how long a healthy shovel may have messages in transit with none
// arriving.
const stallLimit = 30 * time.Second

// Ailment says why a shovel that should be moving messages is not, or is nil.
func Ailment(s shovel.Status) error {
	switch waited := time.Since(s.WaitingSince); {
	case s.State == shovel.Stopped:
	case s.State != shovel.Running || s.Held > 0:
		return fmt.Errorf("shovel %q is %s and holds %d: %s", s.Name, s.State, s.Held, s.Error)
	case s.Pending > 0 && waited > stallLimit:
		return fmt.Errorf("shovel %q has %d in transit, and its destination has confirmed none for %v", s.Name, s.Pending, waited.Round(time.Second))
	}
	return nil
}
