package ledger

import "slices"

// Run stands for all that one run of a pipeline's handler sends. Runs that send the same are equal.
type Run int64

// NewRun makes a run from a hash of its outputs, and their number.
func NewRun(hash uint64, outputs uint8) Run { return Run(hash<<8) | Run(outputs) }

func (r Run) outputs() int { return int(uint8(r)) }

// takeOutputs checks that for each input the outputs of exactly one run are stored: all of
// them, once, and in order for each key.
func (c *checker) takeOutputs(stored []Message) {
	runs, found := map[uint32][]Run{}, map[uint32][]Message{}
	for _, e := range c.events {
		if e.Kind == Handled {
			runs[e.Number] = append(runs[e.Number], Run(e.Value))
		}
	}
	storing := order{}
	for _, m := range stored {
		switch {
		case c.of(m.Number, "an output's input") == nil:
		case !slices.Contains(runs[m.Number], m.Run) || int(m.Index) >= m.Run.outputs():
			c.find(&c.Foreign, "foreign: no run for message %d sent the output %+v", m.Number, m)
		case slices.Contains(found[m.Number], m):
			c.find(&c.StoredTwice, "stored twice: output %d of message %d", m.Index, m.Number)
		default:
			found[m.Number] = append(found[m.Number], m)
			c.keepsOrder(storing, m, "stored")
		}
	}
	for n := range c.fates {
		outputs := found[uint32(n)]
		var whole bool
		switch {
		case len(outputs) == 0:
			whole = slices.ContainsFunc(runs[uint32(n)], func(r Run) bool { return r.outputs() == 0 })
		case slices.ContainsFunc(outputs, func(m Message) bool { return m.Run != outputs[0].Run }):
			c.find(&c.Mixed, "mixed: message %d has outputs of several runs: %+v", n, outputs)
			whole = true // It is not lost as well.
		default:
			whole = len(outputs) == outputs[0].Run.outputs()
		}
		if whole {
			c.fates[n].stored = 1
		}
	}
}
