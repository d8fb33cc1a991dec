package engine

import (
	"context"
	"sync"
	"time"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/retry"
)

// The broker lets two connections write under one name, and drops the messages of the one
// that is behind. So a producer with its own sequences holds a lock on its name, in the first
// partition. One without them has no use for the name, and sends under an automatic one.

const (
	// clockIDs is where the ids start that a name can have from a producer without sequences.
	clockIDs = 1 << 60
	// lockPatience is how long the broker may take to grant a lock that is free.
	lockPatience = time.Second
)

// named holds the names of the open producers.
var named sync.Map

type nameInUse struct {
	pool         *conn.Pool
	stream, name string
}

func (p *Producer) nameInUse() nameInUse { return nameInUse{p.pool, p.cfg.Stream, p.cfg.Name} }

// sendsByName reports whether messages go under Config.Name, as far as is known yet.
func (p *Producer) sendsByName() bool {
	return p.cfg.Name != "" && p.numbering.Load() != numberedByProducer
}

// ownsName is false for a name that passes between owners, which may overlap.
func (p *Producer) ownsName() bool { return p.cfg.Name != "" && p.horizon == nil && p.outlet == nil }

// nameLock is a producer's request for its name.
type nameLock struct {
	held     context.Context // ends when the lock is first held
	withdraw context.CancelFunc
}

// lockName asks for the name for as long as the producer needs it, and reports whether it was free.
func (p *Producer) lockName(ctx context.Context, first string) (free bool) {
	life, withdraw := context.WithCancel(p.ctx)
	held, hold := context.WithCancel(context.WithoutCancel(life))
	p.lock = nameLock{held, withdraw}
	refused, refuse := context.WithTimeout(ctx, 2*lockPatience)
	defer refuse()
	properties := conn.LockProperties(note.Name("name", p.cfg.Stream+" "+p.cfg.Name))
	// A holder that has only lost its connection asks again at once. So a producer that has had
	// to wait steps aside when it is chosen, and has the name if it is chosen again without a wait.
	var waited, steppedAside bool
	request := func(a *conn.Attachment) error {
		sub, chosen, err := a.RequestLock(life, properties)
		if err != nil {
			return err
		}
		defer sub.Close()
		ctx, cancel := a.Bind(life)
		defer cancel()
		for {
			select {
			case <-time.After(lockPatience):
				waited, steppedAside = true, false
				refuse()
				continue
			case <-ctx.Done():
				return context.Cause(ctx)
			case <-chosen:
			}
			if waited && !steppedAside && held.Err() == nil {
				return nil
			}
			hold()
			return a.Wait(life)
		}
	}
	p.spawn(func() {
		defer refuse()
		defer hold() // If the lock cannot be had at all, the lanes fail for the same reason.
		for recovery := (conn.Recovery{Pool: p.pool, Stream: first, Role: conn.Locking, Persist: true}); ; {
			a, err := recovery.Attach(life, func(*conn.Attachment) error { return nil })
			if err != nil {
				return
			}
			err = request(a)
			a.Release()
			if steppedAside = err == nil; steppedAside {
				retry.Sleep(life, lockPatience)
			} else if !errs.Retryable(err) {
				return
			}
		}
	})
	select {
	case <-held.Done():
		return true
	case <-refused.Done():
		return false
	}
}

// awaitName waits for a name that was not free at the start. If its holder has written since,
// the caller may have chosen its sequences by numbers that are no longer true.
func (p *Producer) awaitName(ctx context.Context) error {
	if p.lock.held.Err() == nil {
		p.pool.Log().Warn("waiting for another producer with this name to close", "stream", p.cfg.Stream, "name", p.cfg.Name)
	}
	select {
	case <-p.lock.held.Done():
	case <-ctx.Done():
		return errs.Interrupted(ctx, errs.Errorf(errs.ErrUnavailable, "another producer is using the name %q: close it, or use another name", p.cfg.Name))
	}
	for _, l := range p.layout.Load().all {
		var reported uint64
		err := p.pool.AtLeader(ctx, l.name, conn.Publishing, func(attachment *conn.Attachment) (err error) {
			reported, err = attachment.Sequence(attachment.Context(), p.cfg.Name, l.name)
			return err
		})
		if err != nil {
			return err
		}
		l.mu.Lock()
		err = l.checkAlone(reported)
		l.mu.Unlock()
		if err != nil {
			p.stop(err)
			return err
		}
	}
	return nil
}

// checkAlone fails if the broker has an id under the name that this lane cannot have sent.
func (l *lane) checkAlone(reported uint64) error {
	if reported <= max(l.reported, l.lastID) {
		return nil
	}
	return errs.Errorf(ErrSequence, "another producer has written under the name %q in partition %q since this one began: give each its own name, or start this one again to go on after the other",
		l.p.cfg.Name, l.name)
}
