package main

import (
	"cmp"
	"context"
	"net"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// warren is Warren with its defaults, and so with all of its guarantees.
type warren struct {
	cluster *superstream.Cluster
	reuse   bool
}

// connectWarren lets adjust, if it is not nil, change the configuration.
func connectWarren(ctx context.Context, j job, adjust func(*superstream.Config)) (warren, error) {
	config, err := j.tlsConfig()
	if err != nil {
		return warren{}, err
	}
	cfg := superstream.Config{URLs: j.URLs, TLS: config, Logger: j.logger()}
	if len(j.Detours) > 0 {
		cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, cmp.Or(j.Detours[address], address))
		}
	}
	if adjust != nil {
		adjust(&cfg)
	}
	cluster, err := superstream.Connect(ctx, cfg)
	return warren{cluster, j.Contender == nameReuse}, err
}

func (w warren) close() { w.cluster.Close() }

type warrenSender struct{ p *producer.Producer }

func (w warren) producer(ctx context.Context, stream string, o sending) (sender, error) {
	cfg := producer.Config{Stream: stream}
	if o.compression != "" {
		cfg.SubEntrySize = subEntrySize
		if err := cfg.Compression.UnmarshalText([]byte(o.compression)); err != nil {
			return nil, err
		}
	}
	p, err := producer.New(ctx, w.cluster, cfg)
	return warrenSender{p}, err
}

func (s warrenSender) send(ctx context.Context, key string, body []byte, done func(string, error)) error {
	if done == nil {
		return s.p.Send(ctx, superstream.Message{Key: key, Body: body})
	}
	return s.p.SendAsync(ctx, superstream.Message{Key: key, Body: body}, func(r producer.Result) { done(r.Partition, r.Err) })
}

func (s warrenSender) sendWait(ctx context.Context, key string, body []byte) error {
	return s.p.SendWait(ctx, superstream.Message{Key: key, Body: body})
}

func (s warrenSender) flush(ctx context.Context) error { return s.p.Flush(ctx) }

func (w warren) consume(ctx context.Context, stream string, o reading, handle func(string, []byte)) error {
	cfg := consumer.Config{Stream: stream, Group: o.group, ReuseBuffers: w.reuse}
	if o.assigned != nil {
		cfg.OnAssigned = func(_ context.Context, e superstream.PartitionEvent) error { o.assigned(e.Partition); return nil }
	}
	c, err := consumer.New(w.cluster, cfg)
	if err != nil {
		return err
	}
	return c.Run(ctx, func(_ context.Context, d *superstream.Delivery) error {
		handle(d.Partition, d.Body)
		return nil
	})
}
