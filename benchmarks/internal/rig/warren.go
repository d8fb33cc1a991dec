package rig

import (
	"cmp"
	"context"
	"errors"
	"net"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// Warren is Warren with its defaults, and so with all of its guarantees.
type Warren struct {
	Cluster *superstream.Cluster
}

// Config is how Warren reaches the job's cluster.
func (j Job) Config() (superstream.Config, error) {
	config, err := j.tlsConfig()
	cfg := superstream.Config{URLs: j.URLs, TLS: config, Logger: j.Logger()}
	if len(j.Detours) > 0 {
		cfg.Dial = func(ctx context.Context, network, address string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, network, cmp.Or(j.Detours[address], address))
		}
	}
	return cfg, err
}

// ConnectWarren lets adjust, if it is not nil, change the configuration.
func ConnectWarren(ctx context.Context, j Job, adjust func(*superstream.Config)) (Warren, error) {
	cfg, err := j.Config()
	if err != nil {
		return Warren{}, err
	}
	if adjust != nil {
		adjust(&cfg)
	}
	cluster, err := superstream.Connect(ctx, cfg)
	return Warren{cluster}, err
}

// Close disconnects.
func (w Warren) Close() { w.Cluster.Close() }

// WithCluster calls f with a cluster handle for the job.
func (j Job) WithCluster(ctx context.Context, f func(*superstream.Cluster) error) error {
	w, err := ConnectWarren(ctx, j, nil)
	if err != nil {
		return err
	}
	defer w.Close()
	return f(w.Cluster)
}

// Fill stores n messages with a producer of its own.
func (j Job) Fill(ctx context.Context, cfg producer.Config, n int, message func(i int) superstream.Message) error {
	return j.WithCluster(ctx, func(cluster *superstream.Cluster) error {
		p, err := producer.New(ctx, cluster, cfg)
		if err != nil {
			return err
		}
		for i := 0; i < n && err == nil; i++ {
			err = p.Send(ctx, message(i))
		}
		return errors.Join(err, p.Close(ctx))
	})
}

type warrenSender struct{ p *producer.Producer }

// Producer implements [Client].
func (w Warren) Producer(ctx context.Context, stream string, o Sending) (Sender, error) {
	p, err := w.NewProducer(ctx, stream, o)
	return warrenSender{p}, err
}

// NewProducer is Producer for a caller that uses Warren's own API.
func (w Warren) NewProducer(ctx context.Context, stream string, o Sending) (*producer.Producer, error) {
	cfg := producer.Config{Stream: stream}
	if o.SubEntries {
		cfg.SubEntrySize = SubEntrySize
	}
	return producer.New(ctx, w.Cluster, cfg)
}

func (s warrenSender) Send(ctx context.Context, key string, body []byte, done func(string, error)) error {
	if done == nil {
		return s.p.Send(ctx, superstream.Message{Key: key, Body: body})
	}
	return s.p.SendAsync(ctx, superstream.Message{Key: key, Body: body}, func(r producer.Result) { done(r.Partition, r.Err) })
}

func (s warrenSender) Flush(ctx context.Context) error { return s.p.Flush(ctx) }

// Consume implements [Client].
func (w Warren) Consume(ctx context.Context, stream string, o Reading, handle func(string, []byte)) error {
	cfg := consumer.Config{Stream: stream, Group: o.Group}
	c, err := consumer.New(w.Cluster, cfg)
	if err != nil {
		return err
	}
	return c.Run(ctx, func(_ context.Context, d *superstream.Delivery) error {
		handle(d.Partition, d.Body)
		return nil
	})
}

// CountChunks is Consume by the fastest API. It looks at every body, and calls
// count with the messages and bytes of each run of them.
func (w Warren) CountChunks(ctx context.Context, stream string, count func(partition string, messages, bytes int64)) error {
	c, err := consumer.New(w.Cluster, consumer.Config{Stream: stream})
	if err != nil {
		return err
	}
	return c.RunChunks(ctx, func(_ context.Context, chunk *consumer.Chunk) error {
		var messages, bytes int64
		for chunk.Next() {
			messages++
			bytes += int64(len(chunk.Body()))
		}
		if messages > 0 {
			count(chunk.Partition(), messages, bytes)
		}
		return nil
	})
}
