package engine

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/note"
)

// A partition remembers only the 255 names that wrote last, so each new name may cost an
// idle producer its deduplication. Automatic names are therefore handed on: at once to the
// process's next producer of the stream, and through the stream's first partition to other
// processes, when the cluster handle closes. Each holder numbers on from the one before.

const (
	// maxSpare bounds the references that a process keeps.
	maxSpare = 1024
	// inheritTime is how long a new producer looks for a reference in its stream.
	inheritTime = time.Second
)

// reference is the automatic name under which the broker deduplicates a producer's resends.
type reference struct {
	number    uint64
	lastID    uint64 // the highest that any of its holders has used
	inherited bool   // another process has held it
	stream    string
}

func newReference(stream string) reference {
	return reference{number: rand.Uint64N(1 << note.SpareBits), stream: stream}
}

func (r reference) name() string { return fmt.Sprintf("warren-%012x", r.number) }

// referenceName is empty for a producer that needs no automatic name.
func (p *Producer) referenceName() string {
	if p.reference.stream == "" {
		return ""
	}
	return p.reference.name()
}

var spare struct {
	sync.Mutex
	references []reference
}

func takeSpare(stream string) (r reference, ok bool) {
	spare.Lock()
	defer spare.Unlock()
	i := slices.IndexFunc(spare.references, func(r reference) bool { return r.stream == stream })
	if i < 0 {
		return r, false
	}
	r = spare.references[i]
	spare.references = slices.Delete(spare.references, i, i+1)
	return r, true
}

func putSpare(r reference) {
	spare.Lock()
	defer spare.Unlock()
	spare.references = append(spare.references[max(len(spare.references)-maxSpare+1, 0):], r)
}

// takeReference gives the producer a spare reference, or else a new one. Its caller calls
// done when the lanes have attached, so that they find the connection open.
func (p *Producer) takeReference(ctx context.Context, first string) (done func()) {
	done = func() {}
	if p.cfg.NoDeduplication || p.horizon != nil || p.outlet != nil {
		return done
	}
	p.pool.BeforeClose("references of "+p.cfg.Stream, bequest(p.pool, p.cfg.Stream, first))
	var found bool
	if p.reference, found = takeSpare(p.cfg.Stream); found {
		return done
	}
	p.reference = newReference(p.cfg.Stream)
	ctx, cancel := context.WithTimeout(ctx, inheritTime)
	defer cancel()
	recovery := conn.Recovery{Pool: p.pool, Stream: first, Role: conn.Publishing}
	attachment, err := recovery.Attach(ctx, func(a *conn.Attachment) error {
		if a.Serving() != nil { // The lanes find out whether that matters.
			return nil
		}
		if s, ok, _ := note.TakeSpare(a); ok {
			p.reference.number, p.reference.lastID = s.Number, s.LastID
			p.reference.inherited = true
		}
		return nil
	})
	if err != nil {
		return done
	}
	return attachment.Release
}

// returnReference makes the reference spare, once the producer has stopped.
func (p *Producer) returnReference() {
	used := p.reference
	if p.numbering.Load() == numberedByProducer {
		for _, l := range p.layout.Load().all {
			l.mu.Lock()
			used.lastID = max(used.lastID, l.lastID)
			l.mu.Unlock()
		}
	}
	if used.stream != "" && used.lastID > 0 {
		putSpare(used)
	}
}

// bequest returns a function that leaves a stream the process's spare references for it. An
// account that may not read cannot do that, and keeps them.
func bequest(pool *conn.Pool, stream, first string) func(context.Context) {
	return func(ctx context.Context) {
		r, found := takeSpare(stream)
		if !found {
			return
		}
		_ = pool.AtLeader(ctx, first, conn.Tracking, func(a *conn.Attachment) (err error) { // The next process makes a new one.
			for ; found && err == nil; r, found = takeSpare(stream) { // One that may have been put is never used again.
				err = note.PutSpare(a, note.Spare{Number: r.number, LastID: r.lastID})
			}
			return err
		})
		if found {
			putSpare(r)
		}
	}
}
