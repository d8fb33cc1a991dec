package main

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
	"github.com/warren/warren/telemetry"
)

// monitor is what a long-running command tells of itself.
type monitor struct {
	telemetry *telemetry.Telemetry // nil, which does nothing, without --metrics-listen
	meter     metric.Meter         // for a command's own instruments
	check     atomic.Pointer[func() error]
}

// healthy sets the health check, which fails until then. It is called from
// other goroutines.
func (m *monitor) healthy(check func() error) { m.check.Store(&check) }

func (m *monitor) serveHealth(w http.ResponseWriter, _ *http.Request) {
	err := errors.New("starting")
	if check := m.check.Load(); check != nil {
		err = (*check)()
	}
	if err != nil {
		http.Error(w, hidePasswords(safe(err.Error())), http.StatusServiceUnavailable)
		return
	}
	fmt.Fprintln(w, "ok")
}

// monitored gives cmd, whose RunE is set, the flag --metrics-listen.
func (a *app) monitored(cmd *cobra.Command) *cobra.Command {
	address := cmd.Flags().String("metrics-listen", "", "serve Prometheus /metrics and /healthz at `ADDR`, such as 127.0.0.1:9464")
	run := cmd.RunE
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if a.meter = (nometrics.Meter{}); *address != "" {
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

func (a *app) serveMetrics(ctx context.Context, address string) (stop func(), err error) {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return nil, usagef("--metrics-listen is %q; use HOST:PORT, or :PORT for every interface", address)
	}
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	reader, err := exporter.New(exporter.WithRegisterer(registry), exporter.WithoutScopeInfo(), exporter.WithoutTargetInfo())
	if err != nil {
		return nil, err
	}
	provider := sdk.NewMeterProvider(sdk.WithReader(reader)) // it has no goroutine to stop
	a.meter = provider.Meter(buildinfo.Module + "/cmd/warren")
	if a.telemetry, err = telemetry.New(telemetry.Config{MeterProvider: provider, TracerProvider: notraces.NewTracerProvider()}); err != nil {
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
		Handler: routes, ErrorLog: slog.NewLogLogger(a.log.Handler(), slog.LevelWarn),
		ReadTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
	}
	var serving sync.WaitGroup
	serving.Go(func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			a.log.Error("metrics are no longer served", "error", err)
		}
	})
	a.notef("metrics are at http://%s/metrics", listener.Addr())
	return func() {
		_ = server.Close()
		serving.Wait()
	}, nil
}
