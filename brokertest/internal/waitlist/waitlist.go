// Package waitlist lets the processes of one user take turns at running brokers.
//
// The queue is a directory of tickets. A ticket is a file that its owner keeps
// locked, so the kernel withdraws it when the owner dies. A ticket is admitted
// once every live ticket before it is of the same shareable kind: first come,
// first served, so no waiter starves.
package waitlist

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/gofrs/flock"
)

// Private is the kind of ticket that shares its turn with no other.
const Private = "private"

// A wait looks less often as it goes on: a dozen test processes that look every
// 20 ms take a good part of a core from the one whose turn it is.
const firstPoll, slowestPoll = 20 * time.Millisecond, 250 * time.Millisecond

// ErrLocked is returned by TryLock when the file has another owner.
var ErrLocked = errors.New("locked by another process")

// Queue is the directory that holds the tickets.
type Queue string

// Entry describes a live ticket.
type Entry struct {
	Number int
	PID    int
	Kind   string
}

// Ticket is a place in the queue.
type Ticket struct {
	queue Queue
	entry Entry
	lock  *flock.Flock
}

// TryLock locks path without waiting. Closing the lock releases it.
func TryLock(path string) (*flock.Flock, error) {
	lock := flock.New(path)
	if locked, err := lock.TryLock(); !locked {
		return nil, cmp.Or(err, ErrLocked)
	}
	return lock, nil
}

// Poll calls done until it returns true or ctx ends.
func Poll(ctx context.Context, done func() bool) error {
	for began := time.Now(); !done(); {
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(min(firstPoll+time.Since(began)/50, slowestPoll)):
		}
	}
	return nil
}

// Inspect calls f with the live tickets, oldest first. No ticket is added
// while f runs.
func (q Queue) Inspect(f func([]Entry) error) error {
	if err := os.MkdirAll(string(q), 0o700); err != nil {
		return err
	}
	guard := flock.New(string(q) + ".lock")
	if err := guard.Lock(); err != nil {
		return err
	}
	defer guard.Close()
	files, err := os.ReadDir(string(q)) // sorted, and numbers are zero-padded
	if err != nil {
		return err
	}
	var live []Entry
	for _, file := range files {
		entry, ok := parseEntry(file.Name())
		if !ok {
			continue
		}
		path := filepath.Join(string(q), file.Name())
		abandoned, err := TryLock(path)
		switch {
		case errors.Is(err, ErrLocked):
			live = append(live, entry)
		case err != nil:
			return err
		default:
			_ = abandoned.Close()
			_ = os.Remove(path)
		}
	}
	return f(live)
}

func parseEntry(name string) (Entry, bool) {
	parts := strings.SplitN(name, "_", 3)
	if len(parts) != 3 {
		return Entry{}, false
	}
	number, numberErr := strconv.Atoi(parts[0])
	pid, pidErr := strconv.Atoi(parts[1])
	return Entry{Number: number, PID: pid, Kind: parts[2]}, numberErr == nil && pidErr == nil
}

// Join takes a ticket at the end of the queue. The kind must be usable in a
// file name.
func (q Queue) Join(kind string) (*Ticket, error) {
	t := &Ticket{queue: q, entry: Entry{PID: os.Getpid(), Kind: kind}}
	err := q.Inspect(func(live []Entry) (err error) {
		if len(live) > 0 {
			t.entry.Number = live[len(live)-1].Number + 1
		}
		name := fmt.Sprintf("%012d_%d_%s", t.entry.Number, t.entry.PID, kind)
		t.lock, err = TryLock(filepath.Join(string(q), name))
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("join the queue for a broker: %w", err)
	}
	return t, nil
}

// Wait blocks until it is the ticket's turn.
func (t *Ticket) Wait(ctx context.Context) error {
	var (
		blocker *Entry
		err     error
	)
	if waitErr := Poll(ctx, func() bool {
		blocker = nil
		err = t.queue.Inspect(func(live []Entry) error {
			for _, e := range live {
				if e.Number < t.entry.Number && (e.Kind == Private || e.Kind != t.entry.Kind) {
					blocker = &e
					break
				}
			}
			return nil
		})
		return err != nil || blocker == nil
	}); waitErr != nil {
		return fmt.Errorf("waiting for process %d to finish with its broker: %w", blocker.PID, waitErr)
	}
	return err
}

// Leave gives the ticket up.
func (t *Ticket) Leave() { _ = t.lock.Close() }
