// Service is an HTTP service that answers only when the broker has stored the request's
// body. It can start while the broker is down, and has probes for readiness and liveness.
// It sends itself one request, and counts what is in the stream.
//
//	go run ./examples/service
//
// It starts a throwaway broker unless WARREN_URL names one.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/examples/internal/demo"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

func main() {
	demo.Scratch(func(ctx context.Context, cluster *superstream.Cluster, stream string) error {
		if err := serve(ctx, strings.Split(os.Getenv("WARREN_URL"), ","), stream); err != nil {
			return err
		}
		return count(ctx, cluster, stream)
	})
}

func serve(ctx context.Context, urls []string, stream string) error {
	cluster, err := superstream.Connect(ctx, superstream.Config{URLs: urls, Lazy: true})
	if err != nil {
		return err
	}
	defer cluster.Close()
	p, err := producer.New(ctx, cluster, producer.Config{Stream: stream, Lazy: true, WithdrawUnsent: true})
	if err != nil {
		return err
	}

	mux := http.NewServeMux()
	mux.Handle("POST /events/{key}", store(p))
	mux.Handle("GET /readyz", probe(p.Ready))
	mux.Handle("GET /livez", probe(p.Err))

	server := httptest.NewServer(mux)
	err = post(ctx, server.URL+"/events/customer-7")
	server.Close() // It waits for the requests in progress, so the producer is closed after it.

	closing, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
	defer cancel()
	return errors.Join(err, p.Close(closing))
}

func store(p *producer.Producer) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 512<<10))
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		ctx, cancel := context.WithTimeout(r.Context(), 5*time.Second)
		defer cancel()
		err = p.SendWait(ctx, superstream.Message{Key: r.PathValue("key"), Body: body})
		if err == nil {
			w.WriteHeader(http.StatusAccepted)
			return
		}
		log.Print(err)
		if failure, ok := errors.AsType[*producer.SendError](err); ok && failure.MaybeStored {
			http.Error(w, "the event may have been stored", http.StatusGatewayTimeout)
			return
		}
		http.Error(w, "the event was not stored", http.StatusServiceUnavailable)
	}
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
		}
	}
}

func post(ctx context.Context, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader("signed up"))
	if err != nil {
		return err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	fmt.Println(response.Status)
	return response.Body.Close()
}

func count(ctx context.Context, cluster *superstream.Cluster, stream string) error {
	c, err := consumer.New(cluster, consumer.Config{Stream: stream, StopAtEnd: true})
	if err != nil {
		return err
	}
	stored := 0
	for _, err := range c.Messages(ctx) {
		if err != nil {
			return err
		}
		stored++
	}
	fmt.Println(stored, "stored")
	return nil
}
