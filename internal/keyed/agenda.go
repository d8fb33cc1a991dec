package keyed

import "container/heap"

// agenda is a heap of the cells that are due at some time.
type agenda []*cell

func (a *agenda) due() int64 {
	if len(*a) == 0 {
		return Never
	}
	return (*a)[0].due
}

// move gives a cell its time. A nil agenda leaves it out.
func (a *agenda) move(c *cell, due int64) {
	was := c.due
	switch c.due = due; {
	case a == nil || due == was:
	case was == Never:
		heap.Push(a, c)
	case due == Never:
		heap.Remove(a, int(c.place))
	default:
		heap.Fix(a, int(c.place))
	}
}

func (a *agenda) Len() int { return len(*a) }

func (a *agenda) Less(i, j int) bool {
	x, y := (*a)[i], (*a)[j]
	return x.due < y.due || x.due == y.due && x.table < y.table
}

func (a *agenda) Swap(i, j int) {
	h := *a
	h[i], h[j] = h[j], h[i]
	h[i].place, h[j].place = int32(i), int32(j)
}

func (a *agenda) Push(v any) {
	c, _ := v.(*cell)
	c.place, *a = int32(len(*a)), append(*a, c)
}

func (a *agenda) Pop() any {
	h := *a
	last := h[len(h)-1]
	h[len(h)-1], *a = nil, h[:len(h)-1]
	return last
}
