package producer

import (
	"context"
	"time"

	"github.com/warren/warren/internal/engine"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/superstream"
)

// Config describes a producer. Only Stream is required.
type Config struct {
	// Stream is a super stream or a plain stream.
	Stream string
	// Routing chooses each message's partitions. Default: [partition.Hash].
	Routing partition.Strategy

	// Name makes deduplication outlast the process: a message whose
	// [superstream.Message.Sequence] is already stored under this name is
	// skipped. That holds if a sequence always routes to the same partition. A
	// second producer with sequences waits until the first has closed. It needs
	// read permission as well as write, and is at most 255 bytes.
	Name string
	// NoDeduplication sends without any name, so that a resend after a failure
	// may be stored twice. By default a producer without sequences has an
	// automatic name, which it hands on when it closes. A partition remembers
	// only the 255 names that wrote last, so turn that off if hundreds of
	// producers are killed or may not read, and named ones must not be forgotten.
	NoDeduplication bool

	// BufferBytes bounds the messages that are not yet confirmed, over all
	// partitions. Each counts as its encoded size plus 100. Default: 16 MiB.
	BufferBytes int
	// DeliveryTimeout is how long a message may stay unconfirmed, through any
	// number of reconnections, before it fails. Default: 2 minutes; negative for
	// no limit.
	DeliveryTimeout time.Duration

	// WithdrawUnsent has SendWait take its message back if its context ends
	// before the message has left, so that the caller can send it again without
	// storing it twice. A message with a Sequence, or for several partitions, stays.
	WithdrawUnsent bool

	// SubEntrySize packs up to this many messages (at most 65,535) into one
	// entry. The broker works per entry, so this is the way to millions of
	// messages a second. It cannot be used with filter values. Default: none,
	// or 100 with Compression.
	SubEntrySize int
	// Compression compresses sub-entries. AMQP consumers of the stream silently
	// skip compressed ones.
	Compression Compression

	// OmitKey routes by the key without storing it in the message, which saves
	// 15 bytes and the key's length.
	OmitKey bool
	// RefreshInterval is how often to look for added partitions, which are then
	// used. Default: 10 s; negative to keep to those found at the start.
	RefreshInterval time.Duration
	// Lazy has New return at once, so that a service can start while the broker or a
	// partition is down. A send waits until the stream has been found, and messages for a
	// partition that is down then wait in the buffer. With a Name, a send waits until every
	// partition has been reached. A failure that New would have returned shows in
	// [Producer.Err] and in every send.
	Lazy bool
	// Middleware sees every message before it is routed, in this order.
	Middleware []Middleware
}

// Middleware sees a message on the goroutine that sends it, and may change it.
// The body and properties are the caller's, so replace them and do not write
// to them. An error refuses the message. The function it returns, if not nil,
// gets the message's result exactly once, as a callback does.
type Middleware = func(ctx context.Context, msg *superstream.Message) (after func(Result), err error)

// Compression is a codec for sub-entries. Its String and MarshalText methods give the codec's
// name in lower case, and UnmarshalText reads that in any letter case.
type Compression = engine.Compression

// The codecs, in the framings that RabbitMQ's other stream clients use.
const (
	NoCompression Compression = engine.NoCompression
	Gzip          Compression = engine.Gzip
	Snappy        Compression = engine.Snappy
	LZ4           Compression = engine.LZ4
	Zstd          Compression = engine.Zstd
)
