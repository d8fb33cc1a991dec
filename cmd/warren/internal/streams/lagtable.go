package streams

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/cmd/warren/internal/cli"
)

// lagInfo is a line of lag --json.
type lagInfo struct {
	// With --all.
	Stream string `json:"stream,omitempty"`
	Group  string `json:"group,omitempty"`

	Partition string     `json:"partition"`
	Lag       int64      `json:"lag"`
	Lost      int64      `json:"lost,omitempty"`
	Committed *int64     `json:"committed_offset"`
	Last      *int64     `json:"last_offset"`
	State     *stateInfo `json:"state,omitempty"`
	// With --watch, from the second look on.
	Incoming *float64 `json:"incoming_per_second,omitempty"`
	Outgoing *float64 `json:"outgoing_per_second,omitempty"`
	*ageInfo          // with --max-age
}

func lagOf(p admin.PartitionState, progress admin.Progress) lagInfo {
	info := lagInfo{Partition: p.Name, State: (*stateInfo)(progress.State), Lag: progress.Lag, Lost: progress.Lost, Incoming: rounded(p.Rate), Outgoing: rounded(progress.Rate)}
	if progress.Stored {
		info.Committed = &progress.Committed
	}
	if p.Last >= 0 {
		info.Last = &p.Last
	}
	return info
}

// groupLag is a group's lag in the partitions that could be asked.
type groupLag struct {
	stream, group string
	partitions    []lagInfo
	total         lagInfo
}

func lagsOf(l look, v lagView) (groups []groupLag) {
	for _, s := range l.streams {
		for _, g := range s.Groups {
			lag := groupLag{stream: s.Name, group: g.Name, total: lagInfo{Partition: "total"}}
			for i, p := range s.Partitions {
				if p.Err != nil {
					continue
				}
				info := lagOf(p, g.Partitions[i])
				if v.all {
					info.Stream, info.Group = s.Name, g.Name
				}
				if v.cfg.Ages {
					info.ageInfo = ageOf(g.Partitions[i], l.at)
				}
				lag.add(info)
			}
			groups = append(groups, lag)
		}
	}
	return groups
}

func (g *groupLag) add(info lagInfo) {
	g.partitions = append(g.partitions, info)
	g.total.Lag, g.total.Lost = g.total.Lag+info.Lag, g.total.Lost+info.Lost
	g.total.State = g.total.State.plus(info.State)
	g.total.Incoming, g.total.Outgoing = addRates(g.total.Incoming, info.Incoming), addRates(g.total.Outgoing, info.Outgoing)
	if info.age() > g.total.age() {
		g.total.ageInfo = info.ageInfo
	}
}

func (a *app) showLag(v lagView, at time.Time, groups []groupLag) error {
	out := a.Output()
	if v.asJSON {
		var infos []lagInfo
		for _, g := range groups {
			infos = append(infos, g.partitions...)
		}
		return cli.WriteJSONLines(out, infos)
	}
	text := cli.Table(lagRows(v, groups))
	if v.watch {
		group, stream := cmp.Or(v.cfg.Group, "every group"), cmp.Or(v.cfg.Stream, "every stream")
		text = fmt.Appendf(nil, "%s on %s at %s\n%s\n", cli.Safe(group), cli.Safe(stream), at.Format(time.TimeOnly), text)
		out.Clear()
	}
	_, err := out.Write(text)
	return err
}

// lagRows has a row for each partition and their total, or with --all one for each group.
func lagRows(v lagView, groups []groupLag) [][]string {
	header := []string{"PARTITION", "COMMITTED", "LAST", "LAG"}
	if v.all {
		header = []string{"STREAM", "GROUP", "LAG"}
	}
	stateful := slices.ContainsFunc(groups, func(g groupLag) bool { return g.total.State != nil })
	extras := func(row []string, state, age, in, out string) []string {
		if stateful {
			row = append(row, state)
		}
		if v.cfg.Ages {
			row = append(row, age)
		}
		if v.watch {
			row = append(row, in, out)
		}
		return row
	}
	rows := [][]string{extras(header, "STATE", "AGE", "IN/S", "OUT/S")}
	add := func(info lagInfo, names ...string) {
		rows = append(rows, extras(append(names, lagCell(offsetCell(&info.Lag), info.Lost)), info.State.cell(), info.cell(), rateCell(info.Incoming), rateCell(info.Outgoing)))
	}
	for _, g := range groups {
		if v.all {
			add(g.total, g.stream, g.group)
			continue
		}
		for _, info := range append(slices.Clip(g.partitions), g.total) {
			add(info, info.Partition, offsetCell(info.Committed), offsetCell(info.Last))
		}
	}
	return rows
}

func rateCell(rate *float64) string {
	if rate == nil {
		return ""
	}
	return fmt.Sprintf("%.1f", *rate)
}

// stateInfo is a pipeline's state in a line of lag --json.
type stateInfo struct {
	Restoring bool  `json:"restoring"`
	Bytes     int64 `json:"bytes"`
	Late      int64 `json:"late"`
}

func (s *stateInfo) plus(other *stateInfo) *stateInfo {
	if s == nil || other == nil {
		return cmp.Or(s, other)
	}
	return &stateInfo{s.Restoring || other.Restoring, s.Bytes + other.Bytes, s.Late + other.Late}
}

func (s *stateInfo) cell() string {
	switch {
	case s == nil:
		return ""
	case s.Restoring:
		return "restoring"
	case s.Late > 0:
		return fmt.Sprintf("%s, %d late", cli.Bytes(s.Bytes), s.Late)
	}
	return cli.Bytes(s.Bytes)
}
