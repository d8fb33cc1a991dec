package streams

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/internal/keys"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/superstream"
)

// keyFlag is one of the flags that set a consumer's KeyFrom.
type keyFlag struct {
	kind, argument string
	from           *string
}

func (f keyFlag) Set(name string) error {
	if name == "" {
		return errors.New("it is empty")
	}
	*f.from = f.kind + ":" + name
	_, err := keys.Parse(*f.from)
	return err
}

func (keyFlag) String() string { return "" }
func (f keyFlag) Type() string { return f.argument }

func bindKeyFrom(cmd *cobra.Command, from *string) {
	flags := cmd.Flags()
	flags.Var(keyFlag{"header", "NAME", from}, "key-header", "a message's key is in the header `NAME`")
	flags.Var(keyFlag{"property", "NAME", from}, "key-property", "a message's key is in the property `NAME`, such as correlation-id or subject")
	flags.Var(keyFlag{"field", "PATH", from}, "key-field", "the body is JSON, and a message's key is at `PATH`, such as customer.id")
	cmd.MarkFlagsMutuallyExclusive("key-header", "key-property", "key-field")
}

// keySearch is the flag --key. It notices a stream in which no message has a key.
type keySearch struct {
	want           string
	keyed, keyless atomic.Bool
}

func (s *keySearch) match(d *superstream.Delivery) bool {
	key, ok := d.Key()
	seen := &s.keyless
	if ok {
		seen = &s.keyed
	}
	if !seen.Load() {
		seen.Store(true)
	}
	return ok && key == s.want
}

// vain says why nothing could match, if that is so.
func (s *keySearch) vain(keyFrom string) string {
	switch {
	case s.keyed.Load() || !s.keyless.Load():
		return ""
	case keyFrom != "":
		return "none of the messages read has a key at " + keyFrom + ", so --key cannot match: consume --json shows what they have"
	}
	return "none of the messages read has a key, so --key cannot match: say where other clients put it, with --key-header, --key-property or --key-field"
}

// searchPatience is how long a search goes on before it says that it has met no key.
const searchPatience = 2 * time.Second

// warnIfVain warns once: while the search goes on, or else when stop is called.
func (a *app) warnIfVain(ctx context.Context, s *keySearch, keyFrom string) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	var watching sync.WaitGroup
	watching.Go(func() {
		for more := true; more && !s.keyed.Load(); {
			more = retry.Sleep(ctx, searchPatience)
			if why := s.vain(keyFrom); why != "" {
				a.Notef("%s", cli.Safe(why))
				return
			}
		}
	})
	return func() { cancel(); watching.Wait() }
}
