package shovel

import (
	"testing"
	"time"

	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
)

func TestIngestionDrainsAsLongAsAReader(t *testing.T) {
	for given, want := range map[time.Duration]time.Duration{0: 15 * time.Second, time.Second: time.Second} {
		s, err := NewIngest(IngestConfig{
			Reader:   queue.ReaderConfig{Sources: []queue.Source{{Queue: "q"}}, DrainTimeout: given},
			Producer: producer.Config{Stream: "s"},
		})
		if err != nil {
			t.Fatal(err)
		}
		if s.opts.DrainTimeout != want {
			t.Errorf("given %v, it drains for %v, want %v", given, s.opts.DrainTimeout, want)
		}
	}
}
