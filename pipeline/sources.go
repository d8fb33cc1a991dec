package pipeline

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/keyed"
	"github.com/warren/warren/internal/keys"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

// State is a part of what a pipeline keeps for each key. Package state makes them.
type State interface{ keyed.Holder[keyed.Spec] }

// Source is one more stream that a pipeline reads. It must have as many partitions as the first,
// and be routed by the same keys. It is read with the settings of [Config.From], but for Filter and Match.
type Source struct {
	Stream string
	// Handle takes its messages. Default: the handler that Run is given.
	Handle Handler
	// Table, in place of Handle, is a state.Value that keeps each key's latest message. An empty
	// body deletes the key. A table is read from its first message, and does not move event time on.
	Table State
	// Time and KeyFrom are as [Config.Time] and [consumer.Config.KeyFrom], which are their defaults.
	// If Config.Time is set and a table's is not, its messages are taken as soon as they are there.
	// A source with a KeyFrom of its own does not use From's KeyOf.
	Time    func(*superstream.Delivery) (time.Time, error)
	KeyFrom string
}

const (
	defaultStateBytes = 1 << 30
	defaultIdle       = 5 * time.Second
	// maxAhead is how far an event time may be after the broker's. Since time never goes back,
	// one message from the far future would make all that follow late.
	maxAhead = 24 * time.Hour
	// atOnce is the time of a message that waits for no other.
	atOnce = math.MinInt64
)

// plan is the checked configuration of a pipeline that has state or several sources.
type plan struct {
	sources []source // From's is the first
	specs   []*keyed.Spec
	late    Handler
	idle    time.Duration
	limit   int64

	prepartitioned bool
}

// source is a stream of a plan.
type source struct {
	Source
	number  int  // in the plan
	isTable bool // its Handle loads one
	untimed bool
	keyOf   func(*superstream.Delivery) (key string, ok bool)
}

// plan gives nil for a pipeline that needs none.
func (cfg *Config) plan() (*plan, error) {
	switch from := &cfg.From; {
	case len(cfg.State)+len(cfg.With) == 0 && (cfg.Time != nil || cfg.Late != nil || cfg.Idle != 0 || cfg.StateBytes != 0 || cfg.Prepartitioned):
		return nil, invalid(" has Time, Late, Idle, StateBytes or Prepartitioned, which do nothing without State or With: list the state")
	case len(cfg.State)+len(cfg.With) == 0:
		return nil, nil //nolint:nilnil // That is the common case.
	case cfg.Pure:
		return nil, invalid(" has State or With, which are kept in the journals: remove Pure")
	case from.Store != nil || from.MaxMessages != 0 || len(from.Partitions) > 0:
		return nil, invalid(".From has Store, MaxMessages or Partitions, and a pipeline with State or With keeps its own place in all of its sources: remove it")
	case cfg.StateBytes < 0:
		return nil, invalid(".StateBytes is %d: use a limit above zero", cfg.StateBytes)
	}
	p := &plan{late: cfg.Late, idle: cmp.Or(cfg.Idle, defaultIdle), limit: cmp.Or(cfg.StateBytes, defaultStateBytes), prepartitioned: cfg.Prepartitioned}
	for _, s := range cfg.State {
		if _, err := p.addState(s); err != nil {
			return nil, err
		}
	}
	for _, s := range append([]Source{{Stream: cfg.From.Stream}}, cfg.With...) {
		if err := p.addSource(cfg, s); err != nil {
			return nil, err
		}
	}
	return p, nil
}

func (p *plan) addState(s State) (*keyed.Spec, error) {
	if s == nil || reflect.ValueOf(s).IsZero() {
		return nil, invalid(" has a state that is nil: make it with package state")
	}
	switch spec := keyed.Of(s); {
	case spec.Name == "" || len(spec.Name) > wire.MaxName:
		return nil, invalid(" has a state whose name has %d bytes: use 1 to %d", len(spec.Name), wire.MaxName)
	case spec.Err != nil:
		return nil, invalid(" has the state %q, %w", spec.Name, spec.Err)
	case slices.Contains(p.specs, spec):
		return spec, nil
	case slices.ContainsFunc(p.specs, func(other *keyed.Spec) bool { return other.Name == spec.Name }):
		return nil, invalid(" has two states named %q: give each a name of its own", spec.Name)
	default:
		p.specs = append(p.specs, spec)
		return spec, nil
	}
}

func (p *plan) addSource(cfg *Config, given Source) error {
	s := source{Source: given, number: len(p.sources), isTable: given.Table != nil}
	s.KeyFrom, s.keyOf = cmp.Or(s.KeyFrom, cfg.From.KeyFrom), (*superstream.Delivery).Key
	if keyOf := cfg.From.KeyOf; keyOf != nil && given.KeyFrom == "" {
		s.keyOf = func(d *superstream.Delivery) (string, bool) { return keyOf(d), true }
	}
	if s.Time == nil && !s.isTable {
		s.Time = cfg.Time
	}
	s.untimed = s.Time == nil && cfg.Time != nil
	switch _, keyErr := keys.Parse(s.KeyFrom); {
	case s.number == 0:
	case s.Stream == "":
		return invalid(".With has a source with no Stream: name the stream to read")
	case s.Stream == cfg.From.OnFailure.DeadLetterStream || slices.ContainsFunc(p.sources, func(other source) bool { return other.Stream == s.Stream }):
		return invalid(".With has %q, which is a source or the dead-letter stream already: remove it", s.Stream)
	case s.KeyFrom != "" && keyErr != nil:
		return invalid(".With has the KeyFrom %q: %w", s.KeyFrom, keyErr)
	case s.isTable:
		spec, err := p.addState(s.Table)
		if err != nil {
			return err
		}
		if spec.Load == nil || s.Handle != nil {
			return invalid(".With has a Table for %q, which must be a state.Value and has no Handle beside it", s.Stream)
		}
		s.Handle = func(_ context.Context, d *superstream.Delivery, out *Output) error {
			return spec.Load(keyed.Of(out), d)
		}
	}
	p.sources = append(p.sources, s)
	return nil
}

// timeOf gives a message's event time, in milliseconds.
func (s *source) timeOf(d *superstream.Delivery) (int64, error) {
	switch {
	case s.untimed:
		return atOnce, nil
	case s.Time == nil:
		return d.Timestamp.UnixMilli(), nil
	}
	var at time.Time
	err := errs.Guard(func() (err error) { at, err = s.Time(d); return err })
	if err == nil && at.Sub(d.Timestamp) > maxAhead {
		err = fmt.Errorf("it is %v, over %v after the broker stored the message, and would make all later messages late", at, maxAhead)
	}
	if err != nil {
		return atOnce, consumer.BadMessage(fmt.Errorf("the message's event time: %w", err))
	}
	return at.UnixMilli(), nil
}

// rank orders the messages of one time: tables come first, and then the sources as they are listed.
func (s *source) rank() int {
	if s.isTable {
		return -1
	}
	return s.number
}
