package shovel

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
)

// IngestConfig describes queues to be moved into a stream or super stream.
type IngestConfig struct {
	// Reader says what to read. Its Ack, Deduplicate and Window must be unset. A
	// source's Handler, if it has one, checks each message before it is moved.
	Reader queue.ReaderConfig
	// Cluster and Producer say where to write. The stream must exist. Without a Routing,
	// messages go by binding key if [topology.RoutesByKey] says so, and else by hash.
	Cluster  superstream.Config
	Producer producer.Config
	// Key is the routing key by default. See [ParseKey].
	Key KeyFunc

	// Deduplicate, if set, skips each message whose id is among its queue's last
	// WindowSize, so that a restart stores nothing twice. The ids are read back
	// from the tail of each partition, so it needs read permission there, and a
	// single reader for each queue.
	Deduplicate queue.IDProperty
	// WindowSize is queue.DefaultWindowSize by default.
	WindowSize int

	// OnState is called when the state changes, and must return promptly.
	OnState func(Status)
}

// readerDrainTimeout is the default of [queue.ReaderConfig.DrainTimeout].
const readerDrainTimeout = 15 * time.Second

// NewIngest returns a shovel that moves queues into a stream, and acknowledges
// each message once the stream has confirmed it. Of several that move one queue into one
// stream, one is active and the others stand by.
//
// Its Run returns a failure to start at once. After that it recovers from
// whatever is retryable, as the reader's connection says. It returns
// [queue.ErrIdle] if the reader has an idle timeout.
func NewIngest(cfg IngestConfig) (*Shovel, error) {
	if err := cfg.validate(); err != nil {
		return nil, invalid(err)
	}
	if cfg.Key == nil {
		cfg.Key, _ = ParseKey("")
	}
	conn := cfg.Reader.Connection
	opts := Options{DrainTimeout: cmp.Or(cfg.Reader.DrainTimeout, readerDrainTimeout), OnState: cfg.OnState, Logger: conn.Logger}.withDefaults()
	track := newTracker(Status{Name: cfg.Producer.Stream, VHost: "/", Type: "dynamic"}, opts)
	var refusals errs.Refusals
	pauses := retry.Backoff{First: 100 * time.Millisecond, Max: 2 * time.Second}
	return &Shovel{pump: pump{
		mode: OnConfirm, opts: opts, track: track, limited: conn.NoRecovery, sole: true,
		open: func(ctx context.Context, s *session) (destination, error) {
			d := &streamDestination{key: cfg.Key}
			if cfg.Deduplicate != "" {
				d.stored = &storedIDs{by: cfg.Deduplicate, size: cmp.Or(cfg.WindowSize, queue.DefaultWindowSize), stream: cfg.Producer.Stream}
			}
			return d, d.connect(ctx, s, cfg.Cluster, cfg.Producer, "")
		},
		read: func(ctx context.Context, s *session) error {
			return s.whenActive(ctx, conn, cfg.Reader.Sources, "ingest "+cfg.Producer.Stream, func() error {
				return s.readQueues(ctx, cfg.Reader, new(int64(unlimited)))
			})
		},
		delay: func(failures int, err error) (time.Duration, error) {
			if failures == 1 {
				refusals = errs.Refusals{Worked: true}
				pauses.Reset()
			}
			if conn.NoRecovery || !track.everRan() || refusals.Final(err, outage(err)) {
				return 0, err
			}
			call(conn.Hooks.Retrying, err)
			return cmp.Or(conn.RecoveryInterval, pauses.Next()), nil
		},
	}}, nil
}

// outage reports a failure that is never final for an ingestion that has run.
// That includes a refused login or connection: see [errs.Refusals].
func outage(err error) bool {
	return queue.Retryable(err) || superstream.Retryable(err) || errors.Is(err, producer.ErrTimeout) ||
		errors.Is(err, queue.ErrAuth) || errors.Is(err, queue.ErrAccessRefused)
}

func (c IngestConfig) validate() error {
	switch {
	case c.Producer.Stream == "":
		return errors.New("the Producer needs a Stream")
	case c.Reader.Ack != "" || c.Reader.Deduplicate != "" || c.Reader.Window != nil:
		return errors.New("the Reader's Ack, Deduplicate and Window must be unset: the stream's confirms and ids take their place")
	case c.Deduplicate != "" && c.Deduplicate != queue.ByCorrelationID && c.Deduplicate != queue.ByMessageID:
		return errors.New("the value of Deduplicate must be correlation-id or message-id")
	case c.WindowSize < 0 || (c.WindowSize > 0 && c.Deduplicate == ""):
		return errors.New("WindowSize must be positive, and needs Deduplicate")
	}
	for _, s := range c.Reader.Sources {
		if c.Deduplicate != "" && cmp.Or(c.WindowSize, queue.DefaultWindowSize) < cmp.Or(s.Prefetch, 1024) {
			return errors.New("WindowSize must be at least the Prefetch, since that many messages can come again")
		}
	}
	return c.Reader.Validate()
}
