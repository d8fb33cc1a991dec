package telemetry

import (
	"cmp"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.opentelemetry.io/otel/attribute"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"

	"github.com/warren/warren/queue"
)

// server names a broker as its client was configured. A port of 0 is left out.
func server(host string, port int) []attribute.KeyValue {
	attributes := []attribute.KeyValue{semconv.ServerAddress(cmp.Or(host, "localhost"))}
	if port != 0 {
		attributes = append(attributes, semconv.ServerPort(port))
	}
	return slices.Clip(attributes)
}

func serverAt(rawURL string) []attribute.KeyValue {
	u, err := url.Parse(strings.TrimSpace(rawURL))
	if err != nil {
		return nil
	}
	port, _ := strconv.Atoi(u.Port())
	return server(u.Hostname(), port)
}

func queueServer(c queue.Connection) []attribute.KeyValue {
	if c.URL != "" {
		return serverAt(c.URL)
	}
	return server(c.Host, c.Port)
}

// clusterAddress is where the stream clients connect. Their configurations do not
// name their cluster, so with several clusters it is not known.
type clusterAddress struct {
	mu         sync.RWMutex
	seen       bool
	attributes []attribute.KeyValue
}

func (c *clusterAddress) add(urls []string) {
	attributes := serverAt(cmp.Or(urls...))
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.seen && !slices.Equal(c.attributes, attributes) {
		attributes = nil
	}
	c.seen, c.attributes = true, attributes
}

func (c *clusterAddress) server() []attribute.KeyValue {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.attributes
}
