package partition_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/spaolacci/murmur3"

	"github.com/warren/warren/partition"
	"github.com/warren/warren/superstream"
)

func TestIndexAgreesWithOtherClients(t *testing.T) {
	for key, hash := range map[string]uint32{
		"hello": 1321743225, "brave": 3825276426, "new": 2970740106, "world": 2453398188,
		"": 3329588566, "é": 2922484690, "客户-7": 2511235710,
	} {
		for _, n := range []int{1, 3, 12, math.MaxInt32} {
			if got, want := partition.Index(key, n), int(hash%uint32(n)); got != want {
				t.Errorf("Index(%q, %d) = %d, want %d", key, n, got, want)
			}
		}
	}
}

func FuzzIndex(f *testing.F) {
	for n := range 9 {
		f.Add(strings.Repeat("\xff", n))
	}
	f.Fuzz(func(t *testing.T, key string) {
		digest := murmur3.New32WithSeed(104729)
		_, _ = digest.Write([]byte(key))
		if got, want := partition.Index(key, math.MaxInt32), int(digest.Sum32()%math.MaxInt32); got != want {
			t.Errorf("got %d, and the library %d", got, want)
		}
	})
}

func BenchmarkIndex(b *testing.B) {
	const key = "customer-12345"
	b.Run("warren", func(b *testing.B) {
		for b.Loop() {
			partition.Index(key, 3)
		}
	})
	b.Run("library", func(b *testing.B) {
		digest, bytes := murmur3.New32WithSeed(104729), []byte(key)
		for b.Loop() {
			digest.Reset()
			_, _ = digest.Write(bytes)
			digest.Sum32()
		}
	})
}

type layout []string

func (l layout) Partitions() []string                         { return l }
func (l layout) Bound(context.Context, string) ([]int, error) { return nil, nil }

func TestAnEmptyKeyIsHashedOnlyWhenItIsOne(t *testing.T) {
	route := partition.Hash()
	for hasKey, want := range map[bool][]int{false: {2, 2, 2}, true: {0, 6, 0}} {
		counts := make([]int, 3)
		for range 6 {
			indexes, err := route(t.Context(), superstream.Message{HasKey: hasKey}, make(layout, 3))
			if err != nil {
				t.Fatal(err)
			}
			counts[indexes[0]]++
		}
		if !slices.Equal(counts, want) {
			t.Errorf("with HasKey %v the counts are %v, want %v", hasKey, counts, want)
		}
	}
}

func ExampleIndex() {
	for _, key := range []string{"hello1", "hello2", "hello4"} {
		fmt.Println(key, partition.Index(key, 3))
	}
	// Output:
	// hello1 1
	// hello2 0
	// hello4 2
}

// This strategy hashes the tenant in keys of the form tenant/user.
func ExampleStrategy() {
	var byTenant partition.Strategy = func(_ context.Context, msg superstream.Message, layout partition.Layout) ([]int, error) {
		tenant, _, _ := strings.Cut(msg.Key, "/")
		return partition.Only(partition.Index(tenant, len(layout.Partitions()))), nil
	}
	fmt.Println(byTenant(context.Background(), superstream.Message{Key: "hello4/ann"}, layout{"a", "b", "c"}))
	// Output: [2] <nil>
}
