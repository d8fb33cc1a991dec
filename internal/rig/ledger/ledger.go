// Package ledger checks what became of numbered messages under faults, on a fake cluster
// or a real one.
package ledger

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"
)

// NoNumber stands for that of a message which has none.
const NoNumber = math.MaxUint32

// Message is one that was found in a stream. A pipeline's output has its input's Number.
type Message struct {
	Number uint32
	// The rest is for an output: its key, the run that sent it, and its place in that run.
	Key   uint16
	Index uint8
	Run   Run
}

// Fault is a fault's kind and start, in Unix nanoseconds.
type Fault struct {
	Kind string
	At   int64
}

// History is all that is known of a workload's run.
type History struct {
	Events []Event
	// Stored is what a reader got afterwards, in the order that it did.
	Stored []Message
	// Faults are those to time the client by.
	Faults []Fault
}

// Rules say what a workload promises.
type Rules struct {
	// Keys is how many runs of messages keep their order: message n is in run n % Keys.
	Keys int
	// Wanted says which messages the group handles. Nil is all.
	Wanted func(number uint32) bool
	// MayRepeat lets the group handle any message again. Otherwise only a member's death
	// or pause excuses that.
	MayRepeat bool
	// Pipeline says that what is stored are the outputs of the group's handler.
	Pipeline bool
	// Stateful says that those have roles, from [Counted] on, and Rebuilds that [Rebuilt] is among them.
	Stateful, Rebuilds bool
	// Closing is how many partitions were sent a marker at the end.
	Closing int
	// Excess, if set, is how much of a message's wait no fault accounts for.
	Excess func(partition uint8, from, to time.Duration) time.Duration
	// Began is what the times of Excess and of findings are counted from.
	Began time.Time
}

func (r Rules) wants(number uint32) bool { return r.Wanted == nil || r.Wanted(number) }

func (r Rules) since(at int64) time.Duration { return time.Unix(0, at).Sub(r.Began) }

// Verdict counts what went wrong.
type Verdict struct {
	Sent int `json:"sent"`
	// Stored messages are in the stream, or for a pipeline, all outputs of a run are.
	Stored int `json:"stored"`
	// Lost messages were accepted and are not stored, with no word of failure.
	// LostConfirmed of them were even reported as stored.
	Lost          int `json:"lost"`
	LostConfirmed int `json:"lost_confirmed"`
	// Failed messages were given up on, and the caller was told.
	Failed      int `json:"failed"`
	StoredTwice int `json:"stored_twice"`
	// Foreign messages were stored or handled, and nobody sent them.
	Foreign int `json:"foreign"`
	// Mixed inputs of a pipeline have outputs of several runs stored.
	Mixed int `json:"mixed"`
	// Wrong counts the results of a pipeline with state that its inputs do not give.
	Wrong int `json:"wrong,omitempty"`
	// OutOfOrder messages were first stored, or first handled, after a later
	// one with the same key.
	OutOfOrder int `json:"out_of_order"`
	// Skipped messages are stored and were never handled.
	Skipped int `json:"skipped"`
	// HandledTwice counts handlings beyond the copies that are stored, but for those
	// that the rules allow, which are Excused.
	HandledTwice int `json:"handled_twice"`
	Excused      int `json:"excused"`
	// Overlaps counts the times that a member began handling a partition before
	// another had handled its last message there.
	Overlaps int `json:"overlaps"`
	// Ownerless partitions had nobody to handle their closing marker, or kept a
	// message waiting longer than is promised.
	Ownerless int `json:"ownerless"`
	// Findings describe the first few of all that went wrong.
	Findings []string `json:"findings,omitempty"`

	Resumes []Resume `json:"resumes"`
	// Pauses has the longest for each fault.
	Pauses []Pause `json:"pauses"`
}

// Sound reports whether something was stored, and the guarantees held.
func (v Verdict) Sound() bool {
	return v.Stored > 0 && v.Lost+v.Failed+v.StoredTwice+v.Foreign+v.Mixed+v.Wrong+v.OutOfOrder+v.Skipped+v.HandledTwice+v.Overlaps+v.Ownerless == 0
}

const maxFindings = 5

// fate is what happened to one message.
type fate struct {
	sent, confirmed, failed, disordered bool
	stored, handled                     int32
	lastCall                            int32 // among the events
	confirmedAt                         int64
}

// checker is one call of Check.
type checker struct {
	Rules
	Verdict
	events []Event
	fates  []fate // by number
}

// find counts something that went wrong.
func (c *checker) find(count *int, format string, args ...any) {
	if *count++; len(c.Findings) < maxFindings {
		c.Findings = append(c.Findings, fmt.Sprintf(format, args...))
	}
}

// of gives nil, and a finding, for a message that nobody sent.
func (c *checker) of(number uint32, how string) *fate {
	if int64(number) < int64(len(c.fates)) && c.fates[number].sent {
		return &c.fates[number]
	}
	c.find(&c.Foreign, "foreign: message %d was %s, and nobody sent it", number, how)
	return nil
}

// order finds places that come after a higher one with their key.
type order map[[2]int]uint64

func (c *checker) keepsOrder(o order, m Message, how string) {
	key, place := [2]int{int(m.Number) % c.Keys, int(m.Key)}, uint64(m.Number)<<8|uint64(m.Index)
	if f := &c.fates[m.Number]; place < o[key] && !f.disordered {
		f.disordered = true
		c.find(&c.OutOfOrder, "out of order: message %d was %s after %d", m.Number, how, o[key]>>8)
	}
	o[key] = max(o[key], place)
}

// Check judges a history, whose events it sorts by time.
func Check(h History, rules Rules) Verdict {
	slices.SortStableFunc(h.Events, func(a, b Event) int { return cmp.Compare(a.At, b.At) })
	c := checker{Rules: rules, events: h.Events}
	c.takeSending()
	switch {
	case c.Stateful:
		c.takeState(h.Stored)
	case c.Pipeline:
		c.takeOutputs(h.Stored)
	default:
		c.takeStored(h.Stored)
	}
	c.takeHandling()
	for n, f := range c.fates {
		if f.sent {
			c.Sent++
		}
		if f.failed {
			c.find(&c.Failed, "failed: message %d was not confirmed", n)
		}
		switch {
		case f.stored > 0:
			if c.Stored++; f.handled == 0 && c.wants(uint32(n)) {
				c.find(&c.Skipped, "never handled: message %d", n)
			}
		case f.confirmed:
			c.LostConfirmed++
			c.find(&c.Lost, "lost: message %d, which was confirmed at %v", n, c.since(f.confirmedAt))
		case f.sent && !f.failed:
			c.find(&c.Lost, "lost: message %d", n)
		}
	}
	c.Resumes, c.Pauses = resumes(h.Events, h.Faults), pauses(h.Events, h.Faults)
	return c.Verdict
}

func (c *checker) takeSending() {
	for _, e := range c.events {
		if e.Kind > Failed {
			continue
		}
		for int(e.Number) >= len(c.fates) {
			c.fates = append(c.fates, fate{})
		}
		switch f := &c.fates[e.Number]; e.Kind {
		case Sent:
			f.sent = true
		case Confirmed:
			f.confirmed, f.confirmedAt = true, e.At
		default:
			f.failed = true
		}
	}
}

func (c *checker) takeStored(stored []Message) {
	storing := order{}
	for _, m := range stored {
		f := c.of(m.Number, "stored")
		if f == nil {
			continue
		}
		if f.stored++; f.stored > 1 {
			c.find(&c.StoredTwice, "stored twice: message %d", m.Number)
		} else {
			c.keepsOrder(storing, m, "stored")
		}
	}
}

// Unhandled counts the messages that were sent, and that the group has yet to handle.
func Unhandled(events []Event, rules Rules) (n int) {
	handled := map[uint32]bool{}
	for _, e := range events {
		if e.Kind == Handled {
			handled[e.Number] = true
		}
	}
	for _, e := range events {
		if e.Kind == Sent && rules.wants(e.Number) && !handled[e.Number] {
			n++
		}
	}
	return n
}
