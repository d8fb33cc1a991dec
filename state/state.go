// Package state has what a pipeline can keep for each key: values, timers and windows.
//
// Make each with a name, list it in [pipeline.Config].State, and use it in a handler. A call takes
// the handler's [pipeline.Output], and is about the key of its message or timer. A run's changes,
// its outputs and its input's offset take effect together or not at all, through crashes and
// hand-overs. The state is in memory, and is restored from the pipeline's journals.
//
// The calls in a handler return no error. One that fails gives a zero value, and nothing of that
// run takes effect, whatever the handler returns. A message without a key, or a value that does
// not encode, is then a [consumer.BadMessage]. A stored value that does not decode ends the run.
package state

import (
	"errors"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/keyed"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
)

// Spec is a value, a timer or a window.
type Spec = pipeline.State

// ErrUndecodable is a stored value that its codec refuses.
var ErrUndecodable = errors.New("the state does not decode")

type hiddenSpec = keyed.Hidden[keyed.Spec]

// Drop deletes all that is stored under a name, when it is listed in place of the state that had
// it. A pipeline refuses to run with stored state that it does not list.
func Drop(name string) Spec {
	s := new(struct{ hiddenSpec })
	*keyed.Of(s) = keyed.Spec{Name: name, Kind: keyed.Dropped}
	return s
}

// typed is a spec whose values have a codec.
type typed[T any] struct {
	hiddenSpec //nolint:unused // keyed.Of reaches it.
	codec      codec.Codec[T]
}

func (t *typed[T]) define(name string, kind keyed.Kind, c codec.Codec[T]) *keyed.Spec {
	spec := keyed.Of(t)
	if t.codec, spec.Name, spec.Kind = c, name, kind; c == nil {
		spec.Err = errors.New("whose codec is nil: give it one, such as codec.JSON")
	}
	return spec
}

func (t *typed[T]) slot(out *pipeline.Output) (*keyed.Tx, *keyed.Slot) {
	tx := keyed.Of(out)
	return tx, tx.Slot(keyed.Of(t))
}

func (t *typed[T]) undecodable(key string, cause error) error {
	return errs.Errorf(ErrUndecodable, "the state %q of the key %q does not decode: %v. Nothing is lost: run again with a codec that reads it, or reset the group to first, which builds the state afresh", keyed.Of(t).Name, key, cause)
}

func (t *typed[T]) decode(key string, data []byte) (v T, err error) {
	if v, err = t.codec.Decode(data); err != nil {
		var zero T
		return zero, t.undecodable(key, err)
	}
	return v, nil
}

// encode fails the run if it reports false.
func (t *typed[T]) encode(tx *keyed.Tx, dst []byte, v T) (_ []byte, ok bool) {
	dst, err := t.codec.Append(dst, v)
	if err != nil {
		tx.Fail(errs.Errorf(producer.ErrInvalidMessage, "encode the state %q: %w", keyed.Of(t).Name, err))
	}
	return dst, err == nil
}
