package main

import (
	"context"
	"errors"

	"github.com/warren/warren/superstream"
)

// streamConfig is the global flags as a cluster's configuration.
func (a *app) streamConfig() (superstream.Config, error) {
	urls, err := a.streamURLs()
	if err != nil {
		return superstream.Config{}, err
	}
	config, err := a.tlsConfig()
	cfg := superstream.Config{
		URLs: urls, TLS: config, ExternalAuth: a.externalAuth, LoadBalancer: a.loadBalancer, Name: "warren", Logger: a.log,
	}
	a.telemetry.Cluster(&cfg)
	return cfg, err
}

// withCluster connects, calls f and disconnects. A setting that the library
// refuses is wrong usage.
func (a *app) withCluster(ctx context.Context, f func(*superstream.Cluster) error) error {
	cfg, err := a.streamConfig()
	if err != nil {
		return err
	}
	cluster, err := superstream.Connect(ctx, cfg)
	if err == nil {
		defer cluster.Close()
		err = f(cluster)
	}
	if errors.Is(err, superstream.ErrConfig) {
		return usageError{err}
	}
	return err
}

// unlessStopped is for a command that runs until it is told to stop: being
// told so while it still connects is no failure.
func unlessStopped(ctx context.Context, err error) error {
	if ctx.Err() != nil && (errors.Is(err, context.Canceled) || errors.Is(err, context.Cause(ctx))) {
		return nil
	}
	return err
}
