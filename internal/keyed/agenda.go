package keyed

import "container/heap"

// agenda is a heap of the cells that are due at some time.
type agenda struct {
	cells *cells
	ids   []id
}

func (a *agenda) cell(place int) *cell { return a.cells.at(a.ids[place]) }

func (a *agenda) due() int64 {
	if len(a.ids) == 0 {
		return Never
	}
	return a.cell(0).due
}

// move gives a cell another time.
func (a *agenda) move(i id, due int64) {
	c := a.cells.at(i)
	was := c.due
	switch c.due = due; {
	case was == Never:
		heap.Push(a, i)
	case due == Never:
		heap.Remove(a, int(c.place))
	default:
		heap.Fix(a, int(c.place))
	}
}

func (a *agenda) Len() int { return len(a.ids) }

func (a *agenda) Less(i, j int) bool {
	x, y := a.cell(i), a.cell(j)
	return x.due < y.due || x.due == y.due && x.table < y.table
}

func (a *agenda) Swap(i, j int) {
	a.ids[i], a.ids[j] = a.ids[j], a.ids[i]
	a.cell(i).place, a.cell(j).place = uint32(i), uint32(j)
}

func (a *agenda) Push(v any) {
	i, _ := v.(id)
	a.cells.at(i).place, a.ids = uint32(len(a.ids)), append(a.ids, i)
}

func (a *agenda) Pop() any {
	a.ids = a.ids[:len(a.ids)-1]
	return nil
}
