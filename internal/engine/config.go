package engine

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"strings"
	"time"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/superstream"
)

// Config has the fields of producer.Config, which documents them and converts to it.
type Config struct {
	Stream          string
	Routing         partition.Strategy
	Name            string
	NoDeduplication bool
	BufferBytes     int
	DeliveryTimeout time.Duration
	WithdrawUnsent  bool
	SubEntrySize    int
	Compression     Compression
	OmitKey         bool
	RefreshInterval time.Duration
	Lazy            bool
	Middleware      []Middleware
}

// Middleware is the same type as producer.Middleware.
type Middleware = func(ctx context.Context, msg *superstream.Message) (after func(Result), err error)

// Compression is a codec for sub-entries.
type Compression uint8

// The codecs, in the framings that RabbitMQ's other stream clients use.
const (
	NoCompression Compression = iota
	Gzip
	Snappy
	LZ4
	Zstd
)

var compressionNames = []string{"none", "gzip", "snappy", "lz4", "zstd"}

// String gives the codec's name in lower case.
func (c Compression) String() string {
	if int(c) < len(compressionNames) {
		return compressionNames[c]
	}
	return fmt.Sprintf("Compression(%d)", uint8(c))
}

// MarshalText gives the codec's name.
func (c Compression) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText reads a codec's name, in any letter case.
func (c *Compression) UnmarshalText(text []byte) error {
	for i, name := range compressionNames {
		if strings.EqualFold(name, string(text)) {
			*c = Compression(i)
			return nil
		}
	}
	return errs.Invalid("unknown compression %q: use one of %s", text, strings.Join(compressionNames, ", "))
}

const minBuffer = 4 << 10

// complete checks the configuration and fills in its defaults.
func (cfg *Config) complete() error {
	cfg.BufferBytes = cmp.Or(cfg.BufferBytes, 16<<20)
	cfg.DeliveryTimeout = cmp.Or(cfg.DeliveryTimeout, 2*time.Minute)
	if cfg.Compression != NoCompression {
		cfg.SubEntrySize = cmp.Or(cfg.SubEntrySize, 100)
	}
	if cfg.Routing == nil {
		cfg.Routing = partition.Hash()
	}
	switch {
	case cfg.Name != "" && cfg.NoDeduplication:
		return errs.Invalid("producer.Config has both Name and NoDeduplication: a name is for deduplication")
	case cfg.BufferBytes < minBuffer:
		return errs.Invalid("producer.Config.BufferBytes is %d: use at least %d", cfg.BufferBytes, minBuffer)
	case cfg.SubEntrySize < 0 || cfg.SubEntrySize > math.MaxUint16:
		return errs.Invalid("producer.Config.SubEntrySize is %d: use 0 to %d", cfg.SubEntrySize, math.MaxUint16)
	case cfg.Compression > Zstd:
		return errs.Invalid("producer.Config.Compression is %d: use one of the package's constants", cfg.Compression)
	case cfg.Name != "":
		if err := access.CheckName("producer.Config.Name", cfg.Name); err != nil {
			return err
		}
	}
	return access.CheckName("producer.Config.Stream", cfg.Stream)
}
