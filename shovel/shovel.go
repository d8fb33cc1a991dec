package shovel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/logging"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
)

// Options are the settings that a [Definition] cannot hold. All are optional.
type Options struct {
	// DrainTimeout is how long a shovel that is stopping waits for the messages in
	// transit. The default is 10 s.
	DrainTimeout time.Duration
	// OnState is called when a shovel changes state, and must return promptly.
	OnState func(Status)
	// Logger gets what happens. By default the warnings go to [slog.Default].
	Logger *slog.Logger

	// These adjust each part before it is made: to add middleware, hooks, TLS or a
	// token, or to tune it. The context that a source's middleware passes on
	// reaches the destination's. Settings that the guarantees rest on, such as how
	// a reader acknowledges, are put back afterwards.
	Connection func(*queue.Connection)
	Reader     func(*queue.ReaderConfig)
	Publisher  func(*queue.PublisherConfig)
	Cluster    func(*superstream.Config)
	Consumer   func(*consumer.Config)
	Producer   func(*producer.Config)
}

// call calls one of the user's functions, if it is set.
func call[T any](f func(T), v T) {
	if f != nil {
		f(v)
	}
}

func (o Options) withDefaults() Options {
	if o.DrainTimeout <= 0 {
		o.DrainTimeout = 10 * time.Second
	}
	if o.Logger == nil {
		o.Logger = logging.Default()
	}
	return o
}

// A Shovel moves messages from one source to one destination. It is safe for
// concurrent use.
type Shovel struct {
	pump
	def Definition
	// brokerName names what the shovel keeps on its source: a queue, or a group.
	brokerName string
	started    atomic.Bool
}

// maxName leaves room in a broker's 255 bytes for the prefix and the suffix.
const maxName = 200

// New checks a definition, and does not connect. The name labels the shovel's
// connections, its stored offsets, and the queue for an exchange source.
func New(name string, def Definition, opts Options) (*Shovel, error) {
	return newShovel(id{"/", name}, false, def, opts)
}

func newShovel(key id, static bool, def Definition, opts Options) (*Shovel, error) {
	label := key.name
	if key.vhost != "/" {
		label = key.vhost + ":" + key.name
	}
	if key.name == "" || len(label) > maxName || !utf8.ValidString(label) || strings.ContainsFunc(label, unicode.IsControl) {
		return nil, invalid(fmt.Errorf("a shovel needs a name of printable text, at most %d bytes with its virtual host", maxName))
	}
	if err := def.Validate(); err != nil {
		return nil, err
	}
	status := Status{Name: key.name, VHost: key.vhost, Type: "dynamic"}
	if static {
		status.Type = "static"
	}
	opts = opts.withDefaults()
	sh := &Shovel{def: def, brokerName: "warren.shovel." + label}
	sh.pump = pump{
		mode: cmp.Or(def.AckMode, OnConfirm), opts: opts, track: newTracker(status, opts),
		limited: def.MaxReconnects > 0 || def.reconnectDelay() == 0,
		open:    sh.openDestination, read: sh.readSource, delay: def.delay,
	}
	return sh, nil
}

// Run moves messages until ctx ends or the source is drained, and then returns
// nil, after waiting for those in transit. If the shovel is terminated, it
// returns why. A shovel runs once.
func (sh *Shovel) Run(ctx context.Context) error {
	if sh.started.Swap(true) {
		return errors.New("shovel: Run was called before")
	}
	return sh.run(ctx)
}

// Status returns the shovel's state and counts.
func (sh *Shovel) Status() Status { return sh.track.snapshot() }

func (sh *Shovel) openDestination(ctx context.Context, s *session) (destination, error) {
	if err := sh.refuseLoop(ctx); err != nil {
		return nil, err
	}
	if !sh.def.toStream() {
		return sh.openQueue(ctx, s)
	}
	d := &streamDestination{stamp: newStamp(sh.def, s.track), ownKey: sh.def.DestKey == ""}
	d.key, _ = ParseKey(sh.def.DestKey)
	cfg := producer.Config{Stream: sh.def.DestSuperStream}
	call(sh.opts.Producer, &cfg)
	return d, d.connect(ctx, s, sh.cluster(sh.def.DestURI, "destination"), cfg, sh.def.DestRouting)
}

func (sh *Shovel) readSource(ctx context.Context, s *session) error {
	read := sh.readQueue
	if sh.def.fromStream() {
		read = sh.readStream
	}
	if err := read(ctx, s); err != nil {
		return fmt.Errorf("source: %w", err)
	}
	return nil
}

func (d Definition) reconnectDelay() time.Duration {
	if d.ReconnectDelay == nil {
		return 5 * time.Second
	}
	return time.Duration(*d.ReconnectDelay * float64(time.Second))
}

func (d Definition) delay(failures int, err error) (time.Duration, error) {
	switch {
	case d.reconnectDelay() == 0, errors.Is(err, ErrConfig):
		return 0, err
	case d.MaxReconnects > 0 && failures > d.MaxReconnects:
		return 0, fmt.Errorf("gave up after %d reconnects: %w", d.MaxReconnects, err)
	}
	return d.reconnectDelay(), nil
}

// remaining returns what is left of a numeric src-delete-after.
func (sh *Shovel) remaining() int64 {
	if n, counted := sh.def.SrcDeleteAfter.count(); counted {
		return max(0, n-sh.track.forwarded.Load())
	}
	return unlimited
}

func (sh *Shovel) connectionName(end string) string {
	return "Shovel " + sh.track.snapshot().Name + " (" + end + ")"
}

func (sh *Shovel) connection(uris []string, end string) queue.Connection {
	c := queue.Connection{URL: uris[0], FailoverURLs: uris[1:], Name: sh.connectionName(end), Logger: sh.track.log}
	call(sh.opts.Connection, &c)
	return c
}

func (sh *Shovel) cluster(uris []string, end string) superstream.Config {
	c := superstream.Config{URLs: uris, Name: sh.connectionName(end), Logger: sh.track.log}
	call(sh.opts.Cluster, &c)
	return c
}

// cleanUp removes what a deleted shovel keeps on its source. If that fails, or
// the shovel never ran, the queue is left to expire.
func (sh *Shovel) cleanUp() {
	if sh.def.SrcExchange == "" || !sh.track.everRan() {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Second)
	defer cancel()
	if err := queue.Delete(ctx, sh.connection(sh.def.SrcURI, "source"), sh.backlogQueue()); err != nil {
		sh.track.log.Warn("the source's queue is left to expire", "error", err)
	}
}
