package ledger

import (
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"
)

const keys, total = 1000, 4000

// run is a history without faults, for tests to plant one in. Message n is in
// partition n % 2, and all about it happens at n milliseconds. Member 2 takes
// partition 0 over from member 1 half way.
type run struct {
	stored [][]uint32
	events []Event
}

func ms(n int) int64 { return int64(n) * int64(time.Millisecond) }

func cleanRun() *run {
	r := &run{stored: make([][]uint32, 2)}
	for n := 1; n <= total; n++ {
		e := Event{Partition: uint8(n % 2), Member: 1, Number: uint32(n), From: ms(n), At: ms(n)}
		if n%2 == 0 && n > total/2 {
			e.Member = 2
		}
		r.stored[n%2] = append(r.stored[n%2], e.Number)
		for _, e.Kind = range []Kind{Sent, Confirmed, Handled} {
			r.add(Decode([EventSize]byte(e.Append(nil))))
		}
	}
	r.add(Event{Kind: Closing, Partition: 0, At: ms(total + 1)}, Event{Kind: Closing, Partition: 1, At: ms(total + 1)})
	return r
}

func (r *run) add(events ...Event) { r.events = append(r.events, events...) }

func (r *run) forget(number uint32, kinds ...Kind) {
	r.events = slices.DeleteFunc(r.events, func(e Event) bool { return e.Number == number && slices.Contains(kinds, e.Kind) })
}

func (r *run) unstore(number uint32, kinds ...Kind) {
	r.stored[number%2] = slices.DeleteFunc(r.stored[number%2], func(n uint32) bool { return n == number })
	r.forget(number, append(kinds, Handled)...)
}

func handled(member uint16, number uint32, at int) Event {
	return Event{Kind: Handled, Partition: uint8(number % 2), Member: member, Number: number, From: ms(at), At: ms(at)}
}

func TestPlantedFaultsAreCaught(t *testing.T) {
	for name, c := range map[string]struct {
		plant func(*run)
		want  Verdict // Stored is the change
		sound bool
	}{
		"none":               {func(*run) {}, Verdict{}, true},
		"confirmed and lost": {func(r *run) { r.unstore(7) }, Verdict{Stored: -1, Lost: 1, LostConfirmed: 1}, false},
		"last one lost":      {func(r *run) { r.unstore(total, Confirmed) }, Verdict{Stored: -1, Lost: 1}, false},
		"failed openly": {func(r *run) {
			r.unstore(7, Confirmed)
			r.add(Event{Kind: Failed, Number: 7})
		}, Verdict{Stored: -1, Failed: 1}, false},
		"stored twice": {func(r *run) {
			r.stored[1] = append(r.stored[1], 7)
			r.add(handled(1, 7, total))
		}, Verdict{StoredTwice: 1}, false},
		"stored in two partitions": {func(r *run) { r.stored[0] = append(r.stored[0], 7) }, Verdict{StoredTwice: 1}, false},
		"stored late":              {func(r *run) { r.stored[1] = append(r.stored[1][1:], 1) }, Verdict{OutOfOrder: 1}, false},
		"keys pass each other":     {func(r *run) { r.stored[1][0], r.stored[1][1] = 3, 1 }, Verdict{}, true},
		"handled late": {func(r *run) {
			r.forget(7, Handled)
			r.add(handled(1, 7, total))
		}, Verdict{OutOfOrder: 1}, false},
		"skipped":       {func(r *run) { r.forget(7, Handled) }, Verdict{Skipped: 1}, false},
		"handled twice": {func(r *run) { r.add(handled(1, 7, 9)) }, Verdict{HandledTwice: 1}, false},
		"old owner goes on": {func(r *run) {
			r.add(handled(1, 8, total/2+100))
		}, Verdict{HandledTwice: 1, Overlaps: 1}, false},
		"old owner comes back": {func(r *run) {
			r.add(Event{Kind: Assigned, Member: 1, At: ms(total + 2)}, handled(1, 8, total+3))
		}, Verdict{HandledTwice: 1}, false},
		"nobody sent it": {func(r *run) { r.stored[0] = append(r.stored[0], total+2, NoNumber) }, Verdict{Foreign: 2}, false},
		"no owner":       {func(r *run) { r.events = r.events[:len(r.events)-1] }, Verdict{Ownerless: 1}, false},
	} {
		r := cleanRun()
		c.plant(r)
		c.want.Sent, c.want.Stored = total, total+c.want.Stored
		h := History{Events: r.events}
		for _, n := range slices.Concat(r.stored...) {
			h.Stored = append(h.Stored, Message{Number: n})
		}
		got := Check(h, Rules{Keys: keys, Closing: 2})
		c.want.Findings = got.Findings
		if !reflect.DeepEqual(got, c.want) || got.Sound() != c.sound || (got.Findings == nil) != c.sound {
			t.Errorf("%s:\n got %+v, sound %v\nwant %+v, sound %v", name, got, got.Sound(), c.want, c.sound)
		}
	}
	if Check(History{}, Rules{}).Sound() {
		t.Error("a run in which nothing was stored is sound")
	}
}

// expect fails the test unless the first finding starts with want, or there is none and want is empty.
func expect(t *testing.T, name string, v Verdict, want string) {
	t.Helper()
	if got := strings.Join(v.Findings, "\n"); !strings.HasPrefix(got, want) || v.Sound() != (want == "") {
		t.Errorf("%s: got %q, want %q", name, got, want)
	}
}

func TestWhatADeathOrAPauseExcuses(t *testing.T) {
	call := func(member uint16, number uint32, from, to int) Event {
		return Event{Kind: Handled, Member: member, Number: number, Value: int64(number), From: ms(from), At: ms(to)}
	}
	dies, paused := Event{Kind: Died, From: ms(1000), At: ms(1000)}, Event{Kind: Paused, From: ms(500), At: ms(9000)}
	cut := call(0, 1, 0, 1000)
	cut.Kind = Interrupted
	twice := []Event{call(0, 0, 0, 250), call(0, 1, 250, 500), call(1, 1, 2000, 3000)}
	for name, c := range map[string]struct {
		events []Event
		want   string
	}{
		"a loss":                        {twice[:1], "never handled"},
		"a repeat":                      {twice, "handled twice"},
		"a repeat after a death":        {append(twice, dies), ""},
		"a repeat of what it committed": {append(twice, dies, Event{Kind: Committed, Value: 1, At: ms(500)}), "handled twice"},
		"an overlap":                    {[]Event{call(1, 0, 250, 500), call(0, 1, 0, 1000)}, "overlap"},
		"one with a call cut short":     {[]Event{call(1, 0, 250, 500), cut, call(1, 1, 2000, 2000)}, "overlap"},
		"one in a pause":                {[]Event{paused, call(1, 0, 1000, 2000), call(0, 1, 0, 9000)}, ""},
		"a short wait":                  {[]Event{call(0, 0, 4000, 4000), call(0, 1, 4000, 4000)}, ""},
		"a long one":                    {[]Event{call(0, 0, 5000, 5000), call(0, 1, 5000, 5000)}, "no owner"},
	} {
		h := History{Events: append([]Event{{Kind: Sent}, {Kind: Sent, Number: 1}}, c.events...), Stored: []Message{{}, {Number: 1}}}
		rules := Rules{Keys: keys, Began: time.Unix(0, 0), Excess: func(_ uint8, from, to time.Duration) time.Duration { return to - max(from, 3*time.Second) }}
		expect(t, name, Check(h, rules), c.want)
	}
}

func TestAPipelineStoresExactlyOneRun(t *testing.T) {
	first, second, empty, next := NewRun(1, 2), NewRun(2, 2), NewRun(3, 0), NewRun(4, 1)
	a0, a1, b0, b1 := Message{Run: first}, Message{Run: first, Index: 1}, Message{Run: second}, Message{Run: second, Index: 1}
	later := Message{Number: 1, Run: next}
	for name, c := range map[string]struct {
		runs   []Run
		stored []Message
		want   string
	}{
		"the first run":          {[]Run{first, second}, []Message{a0, a1, later}, ""},
		"the second":             {[]Run{first, second}, []Message{b0, b1, later}, ""},
		"one without outputs":    {[]Run{first, empty}, []Message{later}, ""},
		"none":                   {[]Run{first, second}, []Message{later}, "lost"},
		"a part":                 {[]Run{first, empty}, []Message{a0, later}, "lost"},
		"parts of two":           {[]Run{first, second}, []Message{a0, b1, later}, "mixed"},
		"both":                   {[]Run{first, second}, []Message{a0, a1, {Run: second, Key: 1}, later}, "mixed"},
		"a repeat":               {[]Run{first}, []Message{a0, a1, a1, later}, "stored twice"},
		"outputs out of order":   {[]Run{first}, []Message{a1, a0, later}, "out of order"},
		"inputs out of order":    {[]Run{first}, []Message{a0, later, a1}, "out of order"},
		"keys pass each other":   {[]Run{first}, []Message{a0, later, {Run: first, Index: 1, Key: 1}}, ""},
		"a run that never began": {[]Run{first}, []Message{b0, b1, later}, "foreign"},
	} {
		h := History{Events: []Event{{Kind: Sent}, {Kind: Sent, Number: 1}, {Kind: Handled, Number: 1, Value: int64(next), At: 1}}, Stored: c.stored}
		for _, run := range c.runs {
			h.Events = append(h.Events, Event{Kind: Handled, Value: int64(run)})
		}
		expect(t, name, Check(h, Rules{Keys: 1, Pipeline: true, MayRepeat: true}), c.want)
	}
}

func timed(events []Event, faults []Fault) Verdict {
	return Check(History{Events: events, Faults: faults}, Rules{Keys: keys})
}

func TestResumeIsTimedFromTheProbe(t *testing.T) {
	at := func(kind Kind, partition uint8, n int) Event {
		return Event{Kind: kind, Partition: partition, At: ms(n)}
	}
	got := timed([]Event{
		at(ProbeUp, 0, 1), // before any fault
		at(Confirmed, 0, 900),
		at(ProbeUp, 0, 1000), at(Confirmed, 1, 1010), at(Confirmed, 0, 1700), at(Confirmed, 0, 1800), at(Handled, 0, 1900),
		at(ProbeUp, 1, 3000), at(ProbeDown, 1, 3100), // too brief
		at(ProbeUp, 1, 4000), at(Confirmed, 1, 4020),
	}, []Fault{{"kill", ms(100)}, {"cut", ms(2000)}}).Resumes
	want := []Resume{{"kill", 0, 700 * time.Millisecond, 900 * time.Millisecond}, {"cut", 1, 20 * time.Millisecond, Never}}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestPausesCountWhileTheProbeIsUp(t *testing.T) {
	at := func(kind Kind, n int) Event { return Event{Kind: kind, Partition: 1, At: ms(n)} }
	got := timed([]Event{
		at(ProbeUp, 1), at(Confirmed, 90), at(Handled, 95),
		at(Confirmed, 150), at(ProbeDown, 200), at(ProbeUp, 5000), at(Confirmed, 5010), at(Handled, 5020), // the outage is not the client's
		at(Confirmed, 6000), at(Confirmed, 7000), {Kind: Sent, At: ms(7500)}, // and nothing is handled again
		at(ProbeDown, 20_000),
	}, []Fault{{"kill", ms(100)}, {"pause", ms(5500)}}).Pauses
	want := []Pause{{"kill", 60 * time.Millisecond, 105 * time.Millisecond, 0}, {"pause", time.Second, 2480 * time.Millisecond, 0}}
	if !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestAGroupIsTimedAgainstAReader(t *testing.T) {
	events := []Event{{Kind: Read, At: ms(90)}, {Kind: Handled, At: ms(95)}}
	for at := 5000; at <= 7000; at += 100 { // The reader itself paused until then.
		events = append(events, Event{Kind: Read, At: ms(at)})
	}
	events = append(events, Event{Kind: Handled, At: ms(7001)}, Event{Kind: Read, At: ms(7100)}, Event{Kind: Sent, At: ms(7200)})
	if got := timed(events, []Fault{{"kill", ms(100)}}).Pauses[0].BeyondReader; got != 2*time.Second {
		t.Errorf("the group paused %v longer", got)
	}
}
