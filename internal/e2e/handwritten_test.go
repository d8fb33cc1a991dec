//go:build unix

package e2e

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/spaolacci/murmur3"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/codec"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/jsonpath"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// Plumbing that a library offers stays hand-written only while it gains a tenth
// or more here, through a broker.

func must(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

// cpuTime is what the process has used, in nanoseconds.
func cpuTime(b *testing.B) float64 {
	var usage syscall.Rusage
	must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return float64(usage.Utime.Nano() + usage.Stime.Nano())
}

// publishOrders times the sending of b.N orders to a new super stream.
func publishOrders(b *testing.B, cfg producer.Config, key func(body []byte) (string, error)) *superstream.Cluster {
	ctx := b.Context()
	cluster, err := superstream.Connect(ctx, superstream.Config{URLs: brokertest.Shared(b).URLs()})
	must(b, err)
	b.Cleanup(cluster.Close)
	cfg.Stream, cfg.SubEntrySize = "s"+strconv.Itoa(b.N), 100
	must(b, topology.Declare(ctx, cluster, topology.Spec{Name: cfg.Stream, Partitions: 3}))
	p, err := producer.New(ctx, cluster, cfg)
	must(b, err)
	orders := make([][]byte, 1024)
	for i := range orders {
		orders[i] = fmt.Appendf(nil, `{"id":%d,"customer":{"id":"customer-%[1]d"},"total":12.50,"tags":["new","eu"],"note":"by noon"}`, i)
	}
	b.ResetTimer()
	began := cpuTime(b)
	for i := range b.N {
		m := superstream.Message{Body: orders[i%len(orders)]}
		m.Key, err = key(m.Body)
		if err := errors.Join(err, p.Send(ctx, m)); err != nil {
			b.Fatal(err)
		}
	}
	must(b, p.Close(ctx))
	b.ReportMetric((cpuTime(b)-began)/float64(b.N), "cpu-ns/op")
	return cluster
}

func decodeExactly(body []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.UseNumber()
	return decoder.Decode(into)
}

func BenchmarkKeyField(b *testing.B) {
	path, err := jsonpath.Parse("customer.id")
	must(b, err)
	b.Run("warren", func(b *testing.B) { publishOrders(b, producer.Config{}, path.Lookup) })
	b.Run("library", func(b *testing.B) {
		publishOrders(b, producer.Config{}, func(body []byte) (key string, err error) {
			for _, step := range []string{"customer", "id"} {
				var members map[string]json.RawMessage
				if err := json.Unmarshal(body, &members); err != nil {
					return "", err
				}
				body = members[step]
			}
			err = json.Unmarshal(body, &key)
			return key, err
		})
	})
}

func BenchmarkRows(b *testing.B) {
	schema, err := codec.ParseSchema("id bigint, customer row<id string>, total decimal(8,2), tags array<string>")
	must(b, err)
	read := func(decode func([]byte) (codec.Row, error)) func(*testing.B) {
		return func(b *testing.B) {
			cluster := publishOrders(b, producer.Config{}, func([]byte) (string, error) { return "", nil })
			c, err := consumer.New(cluster, consumer.Config{Stream: "s" + strconv.Itoa(b.N), MaxMessages: int64(b.N)})
			must(b, err)
			b.ResetTimer()
			must(b, c.Run(b.Context(), func(_ context.Context, d *superstream.Delivery) error {
				_, err := decode(d.Body)
				return err
			}))
		}
	}
	b.Run("warren", read(codec.JSONRows(schema).Decode))
	b.Run("library", read(func(body []byte) (r codec.Row, err error) {
		if err := decodeExactly(body, &r); err != nil {
			return nil, err
		}
		return schema.Convert(r)
	}))
}

func BenchmarkRouting(b *testing.B) {
	keys, sent := make([]string, 1024), 0
	for i := range keys {
		keys[i] = "customer-" + strconv.Itoa(i)
	}
	key := func([]byte) (string, error) {
		sent++
		return keys[sent%len(keys)], nil
	}
	// The library's one-shot function fails the race detector's pointer check,
	// and a digest cannot be shared.
	type hasher struct {
		digest hash.Hash32
		key    []byte
	}
	hashers := sync.Pool{New: func() any { return &hasher{digest: murmur3.New32WithSeed(104729)} }}
	library := func(_ context.Context, m superstream.Message, layout partition.Layout) ([]int, error) {
		h, _ := hashers.Get().(*hasher)
		h.key = append(h.key[:0], m.Key...)
		h.digest.Reset()
		_, _ = h.digest.Write(h.key)
		index := h.digest.Sum32() % uint32(len(layout.Partitions()))
		hashers.Put(h)
		return partition.Only(int(index)), nil
	}
	b.Run("warren", func(b *testing.B) { publishOrders(b, producer.Config{Routing: partition.Hash()}, key) })
	b.Run("library", func(b *testing.B) { publishOrders(b, producer.Config{Routing: library}, key) })
}
