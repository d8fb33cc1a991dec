package cli

import (
	"context"
	"errors"
	"strings"

	"github.com/warren/warren/superstream"
)

// StreamConfig is the global flags as a cluster's configuration.
func (a *App) StreamConfig() (superstream.Config, error) {
	urls, err := a.streamURLs()
	if err != nil {
		return superstream.Config{}, err
	}
	config, err := a.TLSConfig()
	if a.httpsOnly(urls[0]) {
		config = nil
	}
	cfg := superstream.Config{
		URLs: urls, TLS: config, ExternalAuth: a.ExternalAuth, LoadBalancer: a.LoadBalancer, Name: "warren", Logger: a.Log,
	}
	a.Telemetry.Cluster(&cfg)
	return cfg, err
}

// httpsOnly reports whether the TLS flags are for the management API alone.
func (a *App) httpsOnly(streamURL string) bool {
	management, _ := a.managementURL() // A command that uses it reports what is wrong with it.
	return strings.HasPrefix(strings.ToLower(management), "https:") && strings.HasPrefix(strings.ToLower(streamURL), "rabbitmq-stream:")
}

// WithCluster connects, calls f and disconnects. A setting that the library
// refuses is wrong usage.
func (a *App) WithCluster(ctx context.Context, f func(*superstream.Cluster) error) error {
	cfg, err := a.StreamConfig()
	if err != nil {
		return err
	}
	cluster, err := superstream.Connect(ctx, cfg)
	if err == nil {
		defer cluster.Close()
		err = f(cluster)
	}
	return ConfigAsUsage(err)
}

// UnlessStopped is for a command that runs until it is told to stop: being
// told so while it still connects is no failure.
func UnlessStopped(ctx context.Context, err error) error {
	if Stopped(ctx, err) {
		return nil
	}
	return err
}

// Stopped reports whether an error is only that of being told to stop.
func Stopped(ctx context.Context, err error) bool {
	return ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx)))
}

// Interrupted is the error of a command that has an end, and was stopped before it.
// The text completes "interrupted before the end, after".
func Interrupted(progress string) error {
	return errors.New("interrupted before the end, after " + progress)
}

// ConfigAsUsage makes a setting that the library refuses exit 2.
func ConfigAsUsage(err error) error {
	if errors.Is(err, superstream.ErrConfig) {
		return usageError{err}
	}
	return err
}
