package errs

import (
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

func TestWhenARefusalIsFinal(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if !new(Refusals).Final(ErrNotFound, false) {
			t.Error("a request that never worked was tried again")
		}
		r := Refusals{Worked: true}
		for i, step := range []struct {
			after         time.Duration
			outage, final bool
		}{{0, false, false}, {2 * time.Second, false, false}, {time.Hour, true, false}, {0, false, false}, {4 * time.Second, false, true}} {
			time.Sleep(step.after)
			if got := r.Final(ErrNotFound, step.outage); got != step.final {
				t.Errorf("step %d: final is %t", i, got)
			}
		}
		if !r.Final(Final(ErrUnavailable), true) || Retryable(Final(ErrUnavailable)) {
			t.Error("an error marked final was tried again")
		}
	})
}

func TestGuardKeepsAPanicsError(t *testing.T) {
	if err := Guard(func() error { panic(io.EOF) }); !errors.Is(err, io.EOF) {
		t.Fatal(err)
	}
}
