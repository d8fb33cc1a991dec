package queue

import (
	"context"
	"errors"
	"time"

	"github.com/warren/warren/internal/amqpconn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
)

// A consumer that has lost its connection holds the queue's oldest messages until the broker
// drops it, and a new one would handle later ones ahead of them. It can be told from the
// queue's other consumers, its peers, only by their number. So a source keeps count of those,
// and does not subscribe again while there are more, for up to [amqpconn.HoldTime].

// recountEvery is how often a source counts its peers.
const recountEvery = 5 * time.Second

var errFormerHolds = errs.Errorf(ErrDisconnected, "the broker has not dropped the former consumer yet, which holds the oldest messages")

// hasPeers reports whether a source counts its peers. The broker keeps the other queues in order.
func (s *source) hasPeers(kind Type) bool {
	own, _ := s.own()
	return kind != Stream && s.Queue != "" && !own.Exclusive && !own.SingleActiveConsumer && !s.Exclusive
}

// consumers counts the queue's consumers, on a channel of its own.
func (s *source) consumers(ctx context.Context) (int, error) {
	return withChannel(ctx, s.run.dialer, s.countOn)
}

// countOn closes the channel.
func (s *source) countOn(ch *channel) (int, error) {
	defer ch.Close()
	q, err := ch.QueueDeclarePassive(s.Queue, false, false, false, false, nil)
	return q.Consumers, classify(err)
}

// formerMayHold reports whether so many other consumers may include the source's former one.
func (s *source) formerMayHold(others int) bool {
	return time.Now().Before(s.heldUntil) && int64(others) > s.peers.Load()
}

// checkFormer comes before a subscription. An error in counting is the subscription's to report.
func (s *source) checkFormer(ctx context.Context) error {
	if time.Now().After(s.heldUntil) {
		return nil
	}
	n, err := s.consumers(ctx)
	switch {
	case errors.Is(err, amqpconn.ErrDial):
		return err
	case err == nil && s.formerMayHold(n):
		return about("queue", s.Queue, errFormerHolds)
	}
	return nil
}

// meetPeers comes after a subscription and before its first delivery. It looks again, since
// a quorum queue that is electing a leader counts no consumers.
func (s *source) meetPeers(ctx context.Context, sub *subscription) error {
	if !s.hasPeers(sub.kind) {
		return nil
	}
	n, err := s.consumers(ctx)
	if err != nil {
		return nil // The account may not count, or the subscription is about to be lost.
	}
	if s.formerMayHold(n - 1) {
		return about("queue", s.Queue, errFormerHolds)
	}
	sub.counted = true
	s.notePeers(n)
	return nil
}

// recount keeps the count up to date until ctx ends.
func (s *source) recount(ctx context.Context, sub *subscription) {
	for retry.Sleep(ctx, recountEvery) {
		n, err := amqpconn.Await(ctx, func() (int, error) {
			ch, err := openChannel(sub.ledger.ch.conn)
			if err != nil {
				return 0, err
			}
			return s.countOn(ch)
		})
		if err == nil && n > 0 && !sub.ledger.ch.IsClosed() {
			s.notePeers(n)
		}
	}
}

func (s *source) notePeers(consumers int) {
	others := max(consumers-1, 0)
	s.peers.Store(int64(others))
	if hook := s.run.cfg.Hooks.Peers; hook != nil {
		hook(s.Queue, others)
	}
}
