package sim

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"
)

// Nodes is the size of the simulated cluster.
const Nodes = 3

const maxMembers = 5

// Action is something that a schedule does.
type Action string

// The actions. A step's target is a node for the first five, and a member for the last five.
const (
	Kill   Action = "kill node"   // and start it again
	Freeze Action = "freeze node" // and thaw it
	Cut    Action = "cut node"
	Delay  Action = "delay node" // its clients' round trip
	Lag    Action = "lag node"   // its replicas
	Alarm  Action = "disk alarm"
	Join   Action = "join member"
	Leave  Action = "leave member"
	Die    Action = "die member"
	Pause  Action = "pause member"
	// CutMember ends one member's connections, which to the others looks like its death.
	CutMember Action = "cut member"
)

// Step is an action at a time. One that lasts is undone at Until.
type Step struct {
	At, Until time.Duration
	Action    Action
	Target    int
	By        time.Duration // of a Delay or Lag
}

func (s Step) String() string {
	text := fmt.Sprintf("%9v %s %d", s.At, s.Action, s.Target)
	if s.By > 0 {
		text += fmt.Sprint(" by ", s.By)
	}
	if s.Until > s.At {
		text += fmt.Sprint(" until ", s.Until)
	}
	return text
}

// Schedule is all that a seed decides before the run.
type Schedule struct {
	Seed       uint64
	Partitions int
	Steps      []Step // in order of time
	// Others are the members that are another client's.
	Others []int
}

func (s Schedule) String() string {
	var text strings.Builder
	fmt.Fprintf(&text, "seed %d, %d partitions\n", s.Seed, s.Partitions)
	if len(s.Others) > 0 {
		fmt.Fprintln(&text, "of another client:", s.Others)
	}
	for _, step := range s.Steps {
		fmt.Fprintln(&text, step)
	}
	return text.String()
}

// End is when the last step has been undone.
func (s Schedule) End() time.Duration {
	return slices.MaxFunc(s.Steps, func(a, b Step) int { return cmp.Compare(a.Until, b.Until) }).Until
}

// Generate makes a seed's schedule. One member is always alive.
func Generate(seed uint64) Schedule {
	g := generator{Rand: rand.New(rand.NewPCG(seed, 1))}
	g.Seed, g.Partitions = seed, 1+g.IntN(4)
	for range 1 + g.IntN(3) {
		g.join()
	}
	g.now = g.between(0, 4*time.Second)
	for range 2 + g.IntN(5) {
		g.step()
		g.now += g.pick(0, 20*time.Millisecond, 500*time.Millisecond, 3*time.Second, 3*time.Second, 12*time.Second)
	}
	return g.Schedule
}

// GenerateCalm makes a schedule for more partitions, whose steps each run their course. For
// every fourth seed some members are another client's, and all only join and leave. Every
// eighth ends with a deploy.
func GenerateCalm(seed uint64) Schedule {
	g := generator{Rand: rand.New(rand.NewPCG(seed, 1))}
	g.Seed, g.Partitions = seed, 2+g.IntN(11)
	actions := []Action{Join, Join, Join, Leave, Die, Cut, CutMember, Kill}
	apart := afterBoth
	if seed%4 == 0 {
		actions, apart = []Action{Join, Join, Leave}, afterMixed+restFor
	} else if g.IntN(2) == 0 {
		g.join()
	}
	g.join()
	for steps := len(g.Steps) + 2 + g.IntN(3); len(g.Steps) < steps; {
		g.now = g.End() + apart + g.between(0, time.Second)
		switch action, member := actions[g.IntN(len(actions))], g.alive[g.IntN(len(g.alive))]; {
		case action == Join:
			g.join()
		case action == Cut:
			g.add(Cut, g.IntN(Nodes), 0, 0)
		case action == Kill:
			g.add(Kill, g.IntN(Nodes), g.between(time.Second, 5*time.Second), 0)
		case action == CutMember:
			g.add(CutMember, member, 0, 0)
		case len(g.alive) > 1:
			g.remove(action, member)
		}
	}
	for member := range g.joined {
		if seed%4 == 0 && g.IntN(5) < 2 {
			g.Others = append(g.Others, member)
		}
	}
	if seed%8 == 0 {
		g.deploy()
	}
	return g.Schedule
}

// deploy adds steps that come too fast to run their course, for a group of both kinds of member.
func (g *generator) deploy() {
	g.now = g.End() + afterMixed + restFor
	for range 2 + g.IntN(4) {
		// The broker has its subscribers in one order only if they do not come together.
		g.now += 100*time.Millisecond + g.pick(time.Second, 4*time.Second)
		if len(g.alive) > 1+g.IntN(maxMembers) {
			g.remove(Leave, g.alive[g.IntN(len(g.alive))])
			continue
		}
		if g.IntN(2) == 0 {
			g.Others = append(g.Others, g.joined)
		}
		g.join()
	}
}

type generator struct {
	*rand.Rand
	Schedule
	now    time.Duration
	alive  []int
	joined int
}

func (g *generator) between(least, most time.Duration) time.Duration {
	return (least + time.Duration(g.Int64N(int64(most-least)+1))).Truncate(time.Millisecond)
}

// pick gives a time up to one of the limits.
func (g *generator) pick(limits ...time.Duration) time.Duration {
	return g.between(0, limits[g.IntN(len(limits))])
}

// span is how long a fault lasts. A few outlast the broker's wait for a lost node.
func (g *generator) span() time.Duration {
	if g.IntN(25) == 0 {
		return g.between(60*time.Second, 75*time.Second)
	}
	return time.Millisecond + g.pick(time.Second, 8*time.Second, 20*time.Second)
}

func (g *generator) add(action Action, target int, span, by time.Duration) {
	g.Steps = append(g.Steps, Step{At: g.now, Until: g.now + span, Action: action, Target: target, By: by})
}

func (g *generator) during(target int, actions ...Action) bool {
	return slices.ContainsFunc(g.Steps, func(s Step) bool {
		return s.Target == target && s.Until >= g.now && slices.Contains(actions, s.Action)
	})
}

func (g *generator) join() {
	g.add(Join, g.joined, 0, 0)
	g.alive, g.joined = append(g.alive, g.joined), g.joined+1
}

func (g *generator) remove(action Action, member int) {
	g.add(action, member, 0, 0)
	g.alive = slices.DeleteFunc(g.alive, func(m int) bool { return m == member })
}

// step adds one action that is possible now.
func (g *generator) step() {
	actions := []Action{Kill, Kill, Kill, Freeze, Freeze, Cut, Cut, Delay, Lag, Alarm, Join, Join, Join, Leave, Leave, Die, Die, Pause}
	for before := len(g.Steps); len(g.Steps) == before; {
		node, member := g.IntN(Nodes), g.alive[g.IntN(len(g.alive))]
		switch action := actions[g.IntN(len(actions))]; {
		case action == Cut:
			g.add(Cut, node, 0, 0)
		case (action == Kill || action == Freeze) && !g.during(node, Kill, Freeze):
			g.add(action, node, g.span(), 0)
			if action == Kill && len(g.alive) > 1 && !g.during(member, Pause) && g.IntN(6) == 0 {
				g.remove(Die, member)
			}
		case (action == Delay || action == Lag) && !g.during(node, action):
			g.add(action, node, g.between(time.Second, 12*time.Second), time.Millisecond+g.pick(10*time.Millisecond, 50*time.Millisecond, 400*time.Millisecond))
		case action == Alarm && !g.during(0, Alarm):
			g.add(Alarm, 0, g.between(time.Second, 12*time.Second), 0)
		case action == Join && len(g.alive) < maxMembers:
			g.join()
		case g.during(member, Pause):
		case (action == Leave || action == Die) && len(g.alive) > 1:
			g.remove(action, member)
		case action == Pause:
			g.add(Pause, member, time.Millisecond+g.pick(2*time.Second, 20*time.Second), 0)
		}
	}
}

// Survivors lists the members that neither leave nor die.
func (s Schedule) Survivors() (members []int) {
	for _, step := range s.Steps {
		switch step.Action {
		case Join:
			members = append(members, step.Target)
		case Leave, Die:
			members = slices.DeleteFunc(members, func(m int) bool { return m == step.Target })
		default:
		}
	}
	return members
}
