package rig

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
)

// mortal confirms so many messages, and then dies in its own way.
type mortal struct {
	Sender
	life   int
	die    func(context.Context) error
	stored *[]string
}

func (m *mortal) Send(ctx context.Context, key string, _ []byte, done func(string, error)) error {
	if m.life == 0 {
		return m.die(ctx)
	}
	m.life--
	*m.stored = append(*m.stored, key)
	done("p-0", nil)
	return nil
}

func TestADeadSenderIsReplaced(t *testing.T) {
	for name, die := range map[string]func(context.Context) error{
		"gives up": func(context.Context) error { return errors.New("closed") },
		"hangs":    func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
		"drops":    func(context.Context) error { return nil },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var stored []string
				s, err := supervise(t.Context(), livenessLimit, func() (Sender, error) { return &mortal{life: 2, die: die, stored: &stored}, nil })
				keys := []string{"a", "b", "c", "d", "e"}
				for _, key := range keys {
					err = errors.Join(err, s.Send(t.Context(), key, nil, nil))
				}
				err = errors.Join(err, s.Flush(t.Context()))
				if err != nil || !slices.Equal(stored, keys) {
					t.Errorf("stored %v: %v", stored, err)
				}
			})
		})
	}
}
