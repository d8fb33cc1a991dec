package consumer

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/keys"
	"github.com/warren/warren/superstream"
)

// Config describes a consumer. Only Stream is required.
type Config struct {
	// Stream is a super stream or a plain stream.
	Stream string
	// Group shares the partitions among the consumers with this name, and keeps
	// their offsets under it. It is at most 255 bytes.
	Group string
	// Partitions limits the consumer to these streams. Default: all of them,
	// those added later too.
	Partitions []string

	// KeyFrom says where the key is in the messages of other clients, which do not store it as
	// Warren does. [superstream.Delivery.Key] then returns it, so that Concurrency, dead letters,
	// pipelines and their state all go by it. It is one of:
	//
	//	header:NAME     a header that is text, a number or a boolean
	//	property:NAME   message-id, correlation-id, subject, group-id, to, reply-to, user-id,
	//	                content-type, type or app-id
	//	field:PATH      a field of a JSON body, such as customer.id; a number is its literal text
	//	routing-key     the routing key of an AMQP 0-9-1 publisher
	//
	// A message that has nothing there keeps the key that a Warren producer gave it, if any.
	// Finding keys allocates, even with ReuseBuffers.
	KeyFrom string

	// Start is where to begin a partition that has no stored offset. Default:
	// [First]. StartAt overrides it for the partitions that it names. Partitions
	// that are added after a run or its group began are read from their first message.
	Start   Position
	StartAt map[string]Position
	// StopAtEnd ends the run after the messages that existed at its start. In a
	// group, that includes waiting for the members that own other partitions.
	StopAtEnd bool
	// StopAt is StopAtEnd for an earlier end: [AtOffset] or [AtTime]. The messages at
	// that offset or time are the last that are read. A partition that has not got
	// that far is read to the end that it had at the start.
	StopAt Position
	// MaxMessages ends the run after this many messages, over all partitions. With Concurrency or
	// RunDeferred, a paused or parked partition keeps the part of them that it has taken in, so the
	// run waits for Resume.
	MaxMessages int64

	// BufferBytes bounds the messages that are fetched and not yet handled. The
	// broker sends whole chunks, so each partition can pass its share by one.
	// Default: 32 MiB.
	BufferBytes int
	// BatchSize is the most messages in a batch, up to 65,536. Default: 1,024.
	BatchSize int
	// ReuseBuffers makes consuming free of allocations. A delivery, its Body and
	// its Raw are then valid only until the handler returns.
	ReuseBuffers bool

	// Concurrency runs up to this many handlers (at most 4,096) for each
	// partition. Messages with one key are still handled one at a time and in
	// order, and so are all those without a key. It works with Run only.
	Concurrency int
	// KeyOf gives a message's key for Concurrency. The default is
	// [superstream.Delivery.Key].
	KeyOf func(*superstream.Delivery) string

	// Filter lists the filter values that are wanted. The broker skips the chunks
	// that have none of them, and the handler sees only exact matches.
	Filter []string
	// MatchUnfiltered also lets through messages that have no filter value.
	MatchUnfiltered bool
	// FilterValueOf gives a message's filter value, or "" for none. It is needed
	// for producers that do not put the value in the message as Warren does.
	FilterValueOf func(*superstream.Delivery) string
	// Match, if set, picks the messages that the handler gets. The others are still
	// fetched, and are committed like handled ones, but MaxMessages does not count
	// them. It is called for several partitions at once.
	Match func(*superstream.Delivery) bool

	// CommitInterval is how often a group commits what it has handled. Default:
	// 1 s; negative for never. It also commits at a hand-over and when it stops.
	CommitInterval time.Duration
	// CommitEvery also commits after this many messages of a partition.
	CommitEvery int
	// ManualCommit leaves commits to Commit and CommitOffset. The consumer only
	// moves one on over the messages straight after it that were skipped,
	// dead-lettered, or left out by Filter or Match.
	ManualCommit bool
	// BeforeCommit is called before an offset is stored, to flush whatever the
	// handler has buffered. It can run beside the handler, and after OnRevoked;
	// it must not commit. After an error nothing more is committed and the run
	// stops; if the error is [superstream.Retryable], the partition is read again
	// from its stored offset instead.
	BeforeCommit func(ctx context.Context, partition string, offset int64) error
	// Store keeps the group's offsets. Default: the broker, in each partition.
	Store Store

	// OnAssigned is called before a partition's first message. An error stops the
	// run; in a group, one that is [superstream.Retryable] joins it again instead.
	OnAssigned func(context.Context, superstream.PartitionEvent) error
	// OnRevoked is called after a partition's last message and before its last
	// automatic commit, when it is given up in good order; the next owner waits.
	// OnLost is called in its place when the partition was taken away: nothing can
	// be committed, and another member may be running already. If the last commit fails
	// after OnRevoked, the cluster handle's Hooks.Lost is called, and OnLost is not.
	OnRevoked, OnLost func(context.Context, superstream.PartitionEvent)
	// OnGap is called when retention has removed offsets that were still unread.
	// Reading goes on after them. A gap is also logged as a warning.
	OnGap func(context.Context, Gap)
	// OnFailure says what follows a handler's error. By default the run stops.
	OnFailure FailurePolicy
	// Middleware wraps the handler; the first is the outermost.
	Middleware []Middleware

	// DrainTimeout is how long running handlers get at a hand-over and when the
	// run ends, before their context does. The last commit gets 10 s more. Default:
	// 15 s, so that a run ends within the 30 s that Kubernetes allows. In a group it is at
	// most 45 s, since the broker waits only 60 s for a hand-over.
	DrainTimeout time.Duration
	// RefreshInterval is how often to look for added partitions, which are read
	// from their first message. Default: 10 s; negative for never.
	RefreshInterval time.Duration
}

// Gap is a run of offsets that retention removed before they were read.
type Gap struct {
	Partition   string
	First, Last int64
}

const (
	minBuffer      = 4 << 10
	maxBatch       = 1 << 16
	maxConcurrency = 4096
	maxFilters     = 1024
	maxGroupDrain  = 45 * time.Second
)

func invalid(format string, args ...any) error {
	return errs.Invalid("consumer.Config."+format, args...)
}

var errNoGroup = invalid("Group is empty, and only a group has offsets: name one")

// complete checks the configuration and fills in its defaults.
func (cfg *Config) complete() error {
	cfg.Partitions, cfg.Filter, cfg.StartAt = slices.Clone(cfg.Partitions), slices.Clone(cfg.Filter), maps.Clone(cfg.StartAt)
	for _, check := range []func() error{cfg.checkNames, cfg.checkGroup, cfg.checkPositions, cfg.checkFilter, cfg.checkKey, cfg.OnFailure.complete, cfg.checkDelay} {
		if err := check(); err != nil {
			return err
		}
	}
	cfg.StopAtEnd = cfg.StopAtEnd || cfg.StopAt != First()
	cfg.BufferBytes = cmp.Or(cfg.BufferBytes, 32<<20)
	cfg.BatchSize = cmp.Or(cfg.BatchSize, 1024)
	cfg.CommitInterval = cmp.Or(cfg.CommitInterval, time.Second)
	cfg.DrainTimeout = cmp.Or(cfg.DrainTimeout, 15*time.Second)
	switch {
	case cfg.BufferBytes < minBuffer:
		return invalid("BufferBytes is %d: use at least %d", cfg.BufferBytes, minBuffer)
	case cfg.BatchSize < 0 || cfg.BatchSize > maxBatch:
		return invalid("BatchSize is %d: use 1 to %d", cfg.BatchSize, maxBatch)
	case cfg.Concurrency < 0 || cfg.Concurrency > maxConcurrency:
		return invalid("Concurrency is %d: use 1 to %d", cfg.Concurrency, maxConcurrency)
	case cfg.MaxMessages < 0 || cfg.CommitEvery < 0 || cfg.DrainTimeout < 0:
		return invalid("MaxMessages, CommitEvery and DrainTimeout cannot be negative")
	case cfg.Group != "" && cfg.DrainTimeout > maxGroupDrain:
		return invalid("DrainTimeout is %v, and the broker drops a group member that takes a minute to hand over: use at most %v", cfg.DrainTimeout, maxGroupDrain)
	case cfg.OnFailure.DeadLetterStream == cfg.Stream:
		return invalid("OnFailure.DeadLetterStream is the stream being read: use another")
	}
	return nil
}

func (cfg *Config) checkNames() error {
	if cfg.Group != "" {
		if err := access.CheckName("consumer.Config.Group", cfg.Group); err != nil {
			return err
		}
	}
	return access.CheckName("consumer.Config.Stream", cfg.Stream)
}

func (cfg *Config) checkGroup() error {
	automatic := cfg.CommitEvery != 0 || cfg.CommitInterval > 0
	switch {
	case cfg.Group == "" && (automatic || cfg.ManualCommit || cfg.Store != nil):
		return invalid("Group is empty, so CommitEvery, CommitInterval, ManualCommit and Store would do nothing: name a group")
	case cfg.ManualCommit && automatic:
		return invalid("ManualCommit is set with CommitEvery or CommitInterval: choose one")
	}
	return nil
}

func (cfg *Config) checkPositions() error {
	if cfg.StopAt.relative() {
		return invalid("StopAt is %v: use AtOffset or AtTime, or set StopAtEnd", cfg.StopAt)
	}
	for _, p := range append(slices.Collect(maps.Values(cfg.StartAt)), cfg.Start, cfg.StopAt) {
		if err := p.check(); err != nil {
			return err
		}
	}
	return nil
}

func (cfg *Config) checkFilter() error {
	switch {
	case len(cfg.Filter) == 0 && (cfg.MatchUnfiltered || cfg.FilterValueOf != nil):
		return invalid("Filter is empty, so MatchUnfiltered and FilterValueOf would do nothing: list the wanted values")
	case len(cfg.Filter) > maxFilters:
		return invalid("Filter has %d values: use at most %d", len(cfg.Filter), maxFilters)
	}
	for _, value := range cfg.Filter {
		if err := access.CheckName("a value in consumer.Config.Filter", value); err != nil {
			return err
		}
	}
	return nil
}

func (cfg *Config) checkKey() error {
	if _, err := keys.Parse(cfg.KeyFrom); err != nil && cfg.KeyFrom != "" {
		return invalid("KeyFrom is %q: %w", cfg.KeyFrom, err)
	}
	return nil
}

// keyFinder is nil without KeyFrom.
func (cfg *Config) keyFinder() keys.Finder {
	find, _ := keys.Parse(cfg.KeyFrom)
	return find
}

// commits reports whether the consumer commits by itself.
func (cfg *Config) commits() bool { return cfg.Group != "" && !cfg.ManualCommit }

// startOf is where to begin a partition that has no stored offset.
func (cfg *Config) startOf(partition string, original bool) Position {
	if p, ok := cfg.StartAt[partition]; ok || !original {
		return p
	}
	return cfg.Start
}

// choose lists, once each, the partitions that the consumer reads.
func (cfg *Config) choose(all []string) ([]string, error) {
	for _, name := range slices.AppendSeq(slices.Clone(cfg.Partitions), maps.Keys(cfg.StartAt)) {
		if !slices.Contains(all, name) {
			return nil, invalid("Partitions or StartAt names %q, which is not a partition of %q: use a name such as %q", name, cfg.Stream, all[0])
		}
	}
	var chosen []string
	for _, name := range all {
		if !slices.Contains(chosen, name) && (len(cfg.Partitions) == 0 || slices.Contains(cfg.Partitions, name)) {
			chosen = append(chosen, name)
		}
	}
	return chosen, nil
}

// keyOf is a message's key for Concurrency.
func (cfg *Config) keyOf(d *superstream.Delivery) string {
	if cfg.KeyOf != nil {
		return cfg.KeyOf(d)
	}
	key, _ := d.Key()
	return key
}
