// Package demo is the start-up code that the examples share.
package demo

import (
	"context"
	"crypto/rand"
	"errors"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// Main calls run with a context that Ctrl-C ends, and exits 1 if it fails.
func Main(run func(context.Context) error) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

// Connect connects to the nodes in WARREN_URL.
func Connect(ctx context.Context, cfg superstream.Config) (*superstream.Cluster, error) {
	urls := os.Getenv("WARREN_URL")
	if urls == "" {
		return nil, errors.New("WARREN_URL is not set: name a broker in it, or start one with: go run ./examples/broker")
	}
	cfg.URLs = strings.Split(urls, ",")
	return superstream.Connect(ctx, cfg)
}

// Scratch is Main with a new super stream of 3 partitions, which is deleted
// afterwards. Unless WARREN_URL is set, it is on a throwaway broker.
func Scratch(run func(ctx context.Context, cluster *superstream.Cluster, stream string) error) {
	Main(func(ctx context.Context) error {
		if os.Getenv("WARREN_URL") == "" {
			broker, err := StartBroker(ctx)
			if err != nil {
				return err
			}
			defer broker.Close()
			if err := errors.Join(os.Setenv("WARREN_URL", broker.URL), os.Setenv("WARREN_AMQP_URL", broker.AMQPURL)); err != nil {
				return err
			}
		}
		cluster, err := Connect(ctx, superstream.Config{})
		if err != nil {
			return err
		}
		defer cluster.Close()
		stream := "example-" + rand.Text()[:6]
		if err := topology.Declare(ctx, cluster, topology.Spec{Name: stream, Partitions: 3}); err != nil {
			return err
		}
		return errors.Join(run(ctx, cluster, stream), topology.Delete(context.WithoutCancel(ctx), cluster, stream))
	})
}

// Another declares one more super stream, and returns the function that deletes it.
func Another(ctx context.Context, cluster *superstream.Cluster, stream string, partitions int) (remove func(), err error) {
	return func() {
		if err := topology.Delete(context.WithoutCancel(ctx), cluster, stream); err != nil {
			log.Print(err)
		}
	}, topology.Declare(ctx, cluster, topology.Spec{Name: stream, Partitions: partitions})
}

// Invoice is what the producer, consumer and group examples exchange.
type Invoice struct {
	Customer string `json:"customer"`
	Number   int    `json:"number"`
}

// Invoices is their super stream.
var Invoices = topology.Spec{Name: "invoices", Partitions: 3}
