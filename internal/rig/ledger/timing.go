package ledger

import (
	"cmp"
	"slices"
	"time"
)

// Never is the delay of traffic that did not resume.
const Never = time.Duration(1<<63 - 1)

// Resume is how long after the probe's first confirm on a partition the client
// got one there, and handled a message there.
type Resume struct {
	Fault      string        `json:"fault"`
	Partition  int           `json:"partition"`
	Publishing time.Duration `json:"publishing_ns"`
	Handling   time.Duration `json:"handling_ns"`
}

// briefly is how long a partition must stay up for a client to be timed on it.
const briefly = 500 * time.Millisecond

func resumes(events []Event, faults []Fault) []Resume {
	var all []Resume
	for i, up := range events {
		fault := begunBy(faults, up.At)
		if up.Kind != ProbeUp || fault == 0 {
			continue
		}
		r := Resume{Fault: faults[fault-1].Kind, Partition: int(up.Partition), Publishing: Never, Handling: Never}
		timed := true
		for _, e := range events[i+1:] {
			if e.Partition != up.Partition {
				continue
			}
			switch delay := time.Duration(e.At - up.At); e.Kind {
			case Confirmed:
				r.Publishing = min(r.Publishing, delay)
			case Handled:
				r.Handling = min(r.Handling, delay)
			case ProbeDown:
				timed = delay >= briefly
			default:
			}
			if !timed || (r.Publishing != Never && r.Handling != Never) {
				break
			}
		}
		if timed {
			all = append(all, r)
		}
	}
	return all
}

// begunBy counts the faults that began before a time.
func begunBy(faults []Fault, at int64) int {
	n, _ := slices.BinarySearchFunc(faults, at, func(f Fault, at int64) int { return cmp.Compare(f.At, at) })
	return n
}

// Pause is the longest that a partition took the probe's messages while the
// client got no confirm there, and while it handled nothing there. Unlike a
// [Resume], it shows a client that is stuck on a node which is not the leader.
type Pause struct {
	Fault      string        `json:"fault"`
	Publishing time.Duration `json:"publishing_ns"`
	Handling   time.Duration `json:"handling_ns"`
	// BeyondReader is the longest that a reader without a group was getting a
	// partition's messages while the group handled none, if there is such a reader.
	BeyondReader time.Duration `json:"beyond_reader_ns"`
}

// readerPause is the least gap between a reader's messages that counts as its own pause.
const readerPause = 250 * time.Millisecond

// pauses looks at the time until the last message was sent. A pause belongs to
// the fault during which it ends.
func pauses(events []Event, faults []Fault) []Pause {
	var all []Pause
	for _, f := range faults {
		all = append(all, Pause{Fault: f.Kind})
	}
	for len(events) > 0 && events[len(events)-1].Kind != Sent {
		events = events[:len(events)-1]
	}
	var partitions [256]struct {
		up                 bool
		confirmed, handled int64
		read               int64         // when the reader last got a message
		ahead              time.Duration // how long it has been reading since the group last handled one
	}
	extend := func(partition int, at int64) {
		if n, p := begunBy(faults, at), partitions[partition]; n > 0 && p.up {
			longest := &all[n-1]
			longest.Publishing = max(longest.Publishing, time.Duration(at-p.confirmed))
			longest.Handling = max(longest.Handling, time.Duration(at-p.handled))
		}
	}
	for _, e := range events {
		p := &partitions[e.Partition]
		extend(int(e.Partition), e.At)
		switch e.Kind {
		case ProbeUp:
			p.up, p.confirmed, p.handled = true, e.At, e.At
		case ProbeDown:
			p.up = false
		case Confirmed:
			p.confirmed = e.At
		case Handled:
			p.handled, p.ahead = e.At, 0
		case Read:
			if gap := time.Duration(e.At - p.read); gap < readerPause {
				p.ahead += gap
			}
			p.read = e.At
			if n := begunBy(faults, e.At); n > 0 {
				all[n-1].BeyondReader = max(all[n-1].BeyondReader, p.ahead)
			}
		default:
		}
	}
	if len(events) > 0 {
		for i := range partitions {
			extend(i, events[len(events)-1].At)
		}
	}
	return all
}
