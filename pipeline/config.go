package pipeline

import (
	"cmp"
	"slices"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// Config describes a pipeline. From.Stream, From.Group and To.Stream are required.
type Config struct {
	// From is the group that reads the source. It cannot have Concurrency or ManualCommit.
	From consumer.Config
	// To is where [Output.Send] writes. It cannot have a Name, NoDeduplication,
	// SubEntrySize or Compression. Its BufferBytes is for all source partitions together,
	// and by default it has no DeliveryTimeout: the pipeline waits out an outage.
	To producer.Config
	// ToCluster is the cluster that has To's stream. Default: the source's.
	ToCluster *superstream.Cluster
	// Others are where [Output.SendTo] writes.
	Others []Destination
	// Pure does without the journals. It promises that, for the same input, the handler and any
	// later version of it send the same keys to the same destinations in the same order. What a
	// pure handler has sent before an error stays sent, and a dead letter can be stored twice.
	Pure bool

	// State lists what the handlers keep for each key. A run's changes to it, its outputs and its
	// input's offset take effect together or not at all.
	State []State
	// With adds sources. One member handles the same partition of all of them, oldest message first.
	With []Source
	// Time gives a message's event time, which orders the sources and drives windows, timers and
	// lifetimes. Its error makes a [consumer.BadMessage], and so does a time that is more than a
	// day after the broker's. Default: when the broker stored the message.
	Time func(*superstream.Delivery) (time.Time, error)
	// Late is called after the handler, in the same run, for a message that a window has left out
	// because it had closed. By default such messages are counted and logged.
	Late Handler
	// Idle is how long a partition's sources must have nothing unread before its event time moves
	// on with the clock. Default: 5 s; negative for never.
	Idle time.Duration
	// StateBytes bounds the memory of a member's state. Default: 1 GiB.
	StateBytes int64
	// Prepartitioned promises that all messages with one key are in the same partition of every
	// source, although they were routed by something else. Without it, such a message ends the run
	// if its handler uses state.
	Prepartitioned bool
}

// Destination is one more stream that a pipeline writes to.
type Destination struct {
	// Name is what [Output.SendTo] calls it. Default: its stream's name.
	Name string
	// To and Cluster are as To and ToCluster in [Config].
	To      producer.Config
	Cluster *superstream.Cluster
}

// deadLetters starts the name of the destination that a journalled pipeline has for those.
const deadLetters = "the dead letters in "

// id stands for a destination in a journal.
func (d *Destination) id() uint32 { return uint32(note.Hash(d.Name)) }

func invalid(format string, args ...any) error {
	return errs.Invalid("pipeline.Config"+format, args...)
}

// destinations checks the configuration, and lists where it writes, with defaults filled in.
func (cfg *Config) destinations(source *superstream.Cluster) ([]Destination, error) {
	switch {
	case cfg.From.Group == "":
		return nil, invalid(".From.Group is empty, and a pipeline keeps its place in a group: name one")
	case cfg.From.Concurrency > 1 || cfg.From.ManualCommit:
		return nil, invalid(".From has Concurrency or ManualCommit, and a pipeline must send and commit in the source's order: remove it, and use more partitions to go faster")
	}
	all := append([]Destination{{To: cfg.To, Cluster: cfg.ToCluster}}, cfg.Others...)
	if stream := cfg.From.OnFailure.DeadLetterStream; stream != "" && !cfg.Pure {
		all = append(all, Destination{Name: deadLetters + stream, To: producer.Config{Stream: stream, Routing: partition.Hash()}})
	}
	for i := range all {
		d := &all[i]
		d.Name, d.Cluster = cmp.Or(d.Name, d.To.Stream), cmp.Or(d.Cluster, source)
		d.To.BufferBytes, d.To.DeliveryTimeout = cmp.Or(d.To.BufferBytes, 16<<20), cmp.Or(d.To.DeliveryTimeout, -1)
		switch {
		case d.To.Stream == "":
			return nil, invalid(" has a destination with no To.Stream: name the stream to write to")
		case d.To.Name != "" || d.To.NoDeduplication:
			return nil, invalid(" has a Name or NoDeduplication for %q, and a pipeline names its producers itself: remove it", d.To.Stream)
		case d.To.SubEntrySize != 0 || d.To.Compression != producer.NoCompression:
			return nil, invalid(" has SubEntrySize or Compression for %q. The broker keeps or drops a sub-entry whole, so a replay could store messages twice: remove it", d.To.Stream)
		case slices.ContainsFunc(all[:i], func(other Destination) bool { return other.id() == d.id() }):
			return nil, invalid(" has two destinations named %q: give one of them a Name", d.Name)
		}
	}
	return all, nil
}
