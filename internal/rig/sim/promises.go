package sim

import (
	"cmp"
	"slices"
	"time"
)

// How long a group may stand still after each kind of step.
const (
	// readerPause is what any reader loses to an election and a new connection.
	readerPause = 500 * time.Millisecond
	afterLoss   = readerPause + 3*time.Second  // of a node or a connection
	afterFreeze = readerPause + 15*time.Second // from when the cluster gives the node up
	afterDeath  = 2 * time.Second
	// afterBoth is for a member that goes while the broker has lost a node, or soon after.
	afterBoth   = 15 * time.Second
	soonAfter   = 20 * time.Second
	afterChange = 10 * time.Second // a member joins or leaves
	afterMixed  = 20 * time.Second // until all have work after that, if some are another client's
	// restFor is how long such a group is then watched.
	restFor = 4 * time.Second

	// giveUpAfter is the fake cluster's wait for a frozen node, and dropAfter its wait
	// for a silent client's heartbeats.
	giveUpAfter = 6 * time.Second
	dropAfter   = 15 * time.Second
	// roundTrips is how many a recovery may need, each of which a Delay or Lag lengthens.
	roundTrips = 40
)

// Span is a stretch of a run's time.
type Span struct{ From, To time.Duration }

func (s Span) has(t time.Duration) bool { return s.From <= t && t < s.To }

// outages lists when nothing can be expected: while a frozen node or a paused member
// has yet to be noticed, or most nodes are away.
func (s Schedule) outages() (spans []Span) {
	var away []Step
	for _, step := range s.Steps {
		switch step.Action {
		case Freeze:
			spans = append(spans, Span{step.At, min(step.Until, step.At+giveUpAfter)})
		case Pause:
			spans = append(spans, Span{step.At, min(step.Until, step.At+dropAfter)})
		default:
		}
		if step.Action == Kill || step.Action == Freeze {
			for _, other := range away {
				spans = append(spans, Span{step.At, min(step.Until, other.Until)})
			}
			away = append(away, step)
		}
	}
	return sorted(spans)
}

func sorted(spans []Span) []Span {
	slices.SortFunc(spans, func(a, b Span) int { return cmp.Compare(a.From, b.From) })
	return spans
}

// Stranded reports whether a member leaves at a time when it may have no leader to
// commit to.
func (s Schedule) Stranded(member int) bool {
	i := slices.IndexFunc(s.Steps, func(step Step) bool { return step.Action == Leave && step.Target == member })
	return i >= 0 && slices.ContainsFunc(s.outages(), func(outage Span) bool {
		return outage.To > outage.From && Span{outage.From - readerPause, outage.To + readerPause}.has(s.Steps[i].At)
	})
}

// withoutMajority reports whether most nodes are away at a time, or were until just before it.
func (s Schedule) withoutMajority(at time.Duration) bool {
	away := map[int]bool{}
	for _, step := range s.Steps {
		if (step.Action == Kill || step.Action == Freeze) && (Span{step.At, step.Until + readerPause}).has(at) {
			away[step.Target] = true
		}
	}
	return len(away) > Nodes/2
}

// Troubled reports whether a node or its connections have failed at or shortly before a time.
func (s Schedule) Troubled(at time.Duration) bool {
	return slices.ContainsFunc(s.Steps, func(step Step) bool {
		return (step.Action == Kill || step.Action == Freeze || step.Action == Cut || step.Action == CutMember) && Span{step.At - afterDeath, step.Until + soonAfter}.has(at)
	})
}

// Allowances lists, by their start, the spans in which a group may keep messages waiting.
// A promise's time starts to run when no outage is left.
func (s Schedule) Allowances() (spans []Span) {
	outages := s.outages()
	allow := func(from, limit time.Duration) {
		to := from + limit
		for _, outage := range outages {
			if outage.From <= to && outage.To > from && outage.To > outage.From {
				to = max(to, outage.To+limit)
			}
		}
		for _, step := range s.Steps {
			if step.At <= to && step.Until >= from {
				to += roundTrips * step.By
			}
		}
		spans = append(spans, Span{from, to})
	}
	for _, step := range s.Steps {
		switch gone := step.Action == Die || step.Action == Leave; {
		case step.Action == Kill:
			allow(step.At, afterLoss)
			allow(step.Until, afterLoss)
		case step.Action == Cut || step.Action == CutMember:
			allow(step.At, afterLoss)
		case step.Action == Freeze || step.Action == Pause:
			allow(step.At, afterFreeze)
			allow(step.Until, afterFreeze)
		case gone && s.Troubled(step.At):
			allow(step.At, afterBoth)
			for _, alarm := range s.Steps { // A standby asks nothing of an owner until messages wait.
				if alarm.Action == Alarm && alarm.At < step.At+afterBoth && step.At < alarm.Until {
					allow(alarm.Until, afterBoth)
				}
			}
		case step.Action == Die:
			allow(step.At, afterDeath)
		case step.Action == Join || step.Action == Leave:
			allow(step.At, afterChange)
		case step.By > 0:
			spans = append(spans, Span{step.At, step.Until + step.By})
		}
	}
	return sorted(spans)
}

// Excess is how much of a wait lies outside all the allowances.
func Excess(wait Span, allowances []Span) (excess time.Duration) {
	for _, a := range allowances {
		excess += max(min(a.From, wait.To)-wait.From, 0)
		wait.From = max(wait.From, a.To)
	}
	return excess + max(wait.To-wait.From, 0)
}

// Quiet is when the last allowance ends.
func (s Schedule) Quiet() time.Duration {
	quiet := s.End()
	for _, a := range s.Allowances() {
		quiet = max(quiet, a.To)
	}
	return quiet
}
