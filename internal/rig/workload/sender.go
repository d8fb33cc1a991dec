package workload

import (
	"context"
	"errors"
	"math/rand/v2"
	"strconv"
	"time"

	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// BurstInterval is the least time between a sender's bursts. Evenly spaced messages make a
// chunk each, and replicating those leaves a small machine no time to start a node.
const BurstInterval = 20 * time.Millisecond

// Sender is a program that sends numbered messages.
type Sender struct {
	Name string
	// Replays says that the rig is to kill it again and again. It has a producer name, and
	// each time sends its input from the start.
	Replays bool

	spec    Spec
	config  producer.Config
	message func(n int) (number uint32, msg superstream.Message)
	// due, if set, is when message n is to be sent without a rate. Otherwise that is random.
	due func(n int) time.Duration
	// echoes are streams that get each message too, each when the one before has stored it.
	echoes []string
}

func numbered(number uint32, key int) superstream.Message {
	return superstream.Message{Key: "k" + strconv.Itoa(key), Body: Body(Numbered, ledger.Message{Number: number})}
}

// input is a workload's only sender.
func (s Spec) input(keys int, cfg producer.Config) Sender {
	return Sender{Name: "producer", spec: s, config: cfg, message: func(n int) (uint32, superstream.Message) {
		return uint32(n), numbered(uint32(n), n%keys)
	}}
}

// Run sends until sending ends, and returns when all is confirmed.
func (s Sender) Run(ctx, sending context.Context, p *Process) error {
	cluster, err := p.Connect(ctx)
	if err != nil {
		return err
	}
	defer cluster.Close()
	if len(s.echoes) > 0 {
		if err := s.spec.fixShards(ctx, cluster); err != nil {
			return err
		}
	}
	echo, echoed, err := chain(ctx, cluster, s.config, s.echoes)
	if err != nil {
		return err
	}
	s.config.Stream = s.spec.Stream
	out, err := insist(ctx, func() (*producer.Producer, error) { return producer.New(ctx, cluster, s.config) })
	if err != nil {
		return err
	}
	err = s.Feed(sending, p, func(msg superstream.Message, done func(string, error)) error {
		return out.SendAsync(ctx, msg, func(r producer.Result) {
			done(r.Partition, r.Err)
			echo(msg)
		})
	})
	return errors.Join(err, out.Close(ctx), echoed())
}

// Feed gives each message to a client when it is due, until ctx ends or one is refused.
func (s Sender) Feed(ctx context.Context, p *Process, send func(msg superstream.Message, done func(partition string, err error)) error) error {
	await := s.pace(ctx, p)
	for n := 0; await(n); n++ {
		number, msg := s.message(n)
		sent := ledger.Event{Kind: ledger.Sent, Number: number}
		if s.Replays { // It may not live to say so afterwards.
			msg.Sequence = uint64(n + 1)
			p.Note("", sent)
		}
		if err := send(msg, func(partition string, err error) {
			kind := ledger.Confirmed
			if err != nil {
				kind = ledger.Failed
				p.log("a message has failed", "number", number, "error", err)
			}
			p.Note(partition, ledger.Event{Kind: kind, Number: number})
		}); err != nil {
			return err
		}
		if !s.Replays {
			p.Note("", sent)
		}
	}
	return nil
}

// pace gives a function that waits until message n is due, and reports whether to send it.
func (s Sender) pace(ctx context.Context, p *Process) func(n int) bool {
	due, least := s.due, time.Duration(0)
	if rate := s.spec.Rate; rate > 0 {
		due, least = func(n int) time.Duration { return time.Duration(float64(n) / float64(rate) * float64(time.Second)) }, BurstInterval
	}
	if due != nil {
		return func(n int) bool {
			if wait := time.Until(s.spec.Began.Add(due(n))); wait > 0 {
				return retry.Sleep(ctx, max(wait, least))
			}
			return s.Replays || ctx.Err() == nil // An earlier life may have got this far.
		}
	}
	random, next := rand.New(rand.NewPCG(s.spec.Seed, 2)), 0
	return func(n int) bool {
		if n == next {
			select {
			case <-ctx.Done():
				return false
			case <-p.Burst:
			case <-time.After(time.Duration(random.Int64N(int64(800 * time.Millisecond)))):
			}
			next += 1 + random.IntN(3)
		}
		return true
	}
}
