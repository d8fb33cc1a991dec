package streams

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/cmd/warren/internal/cli"
)

// topInfo is a line of top --json: a stream, or one of its groups.
type topInfo struct {
	Time       string   `json:"time"`
	Stream     string   `json:"stream"`
	Group      *string  `json:"group"`
	Partitions int      `json:"partitions"`
	Unreadable int      `json:"unreadable_partitions,omitempty"`
	Messages   int64    `json:"messages"`
	Incoming   *float64 `json:"incoming_per_second,omitempty"`
	// For a group.
	Outgoing *float64       `json:"outgoing_per_second,omitempty"`
	Lag      *int64         `json:"lag,omitempty"`
	Lost     int64          `json:"lost,omitempty"`
	Members  int            `json:"members,omitempty"`
	Unknown  bool           `json:"members_unknown,omitempty"`
	Owners   map[string]int `json:"owners,omitempty"` // each one's count of partitions

	counted bool // the members were asked for
	stream  *admin.StreamState
	group   *admin.GroupState
}

// summarize lists each stream, and after it its groups. counted says that the look has the members.
func summarize(l look, counted bool) (infos []topInfo) {
	for i := range l.streams {
		s := &l.streams[i]
		info := topInfo{Time: l.at.UTC().Format(cli.TimeLayout), Stream: s.Name, Partitions: len(s.Partitions), Messages: messagesIn(*s), counted: counted, stream: s}
		for _, p := range s.Partitions {
			info.Incoming = addRates(info.Incoming, p.Rate)
			if p.Err != nil {
				info.Unreadable++
			}
		}
		infos = append(infos, info)
		for j := range s.Groups {
			infos = append(infos, info.with(&s.Groups[j]))
		}
	}
	return infos
}

func (t topInfo) with(g *admin.GroupState) topInfo {
	t.group, t.Group, t.Lag, t.Members, t.Owners = g, &g.Name, new(g.Lag()), g.Members, ownersOf(*g)
	t.Lost, t.Unknown = g.Lost(), !membersKnown(*t.stream, *g)
	delete(t.Owners, "")
	for _, p := range g.Partitions {
		t.Outgoing = addRates(t.Outgoing, p.Rate)
	}
	return t
}

// Each of top's tables has a name first, then numbers, and last a text of any length.
var (
	overviewHeader = []string{"STREAM/GROUP", "PARTS", "MESSAGES", "IN/S", "OUT/S", "LAG", "OWNERS"}
	streamHeader   = []string{"PARTITION", "FIRST", "LAST", "MESSAGES", "IN/S", "TROUBLE"}
	groupHeader    = []string{"PARTITION", "COMMITTED", "IN/S", "OUT/S", "LAG", "OWNER"}
)

func (t topInfo) row() []string {
	if t.group != nil {
		return []string{"  " + t.group.Name, "", "", "", shortRate(t.Outgoing), lagCell(short(float64(*t.Lag)), t.Lost), t.ownersCell()}
	}
	row := []string{t.Stream, fmt.Sprint(t.Partitions), short(float64(t.Messages)), shortRate(t.Incoming), "", "", ""}
	if t.Unreadable > 0 {
		row[len(row)-1] = fmt.Sprintf("%d unreadable", t.Unreadable)
	} else if t.stream.GroupsErr != nil {
		row[len(row)-1] = "groups unknown"
	}
	return row
}

// ownersCell has the counts first, since a narrow screen cuts the names.
func (t topInfo) ownersCell() string {
	switch {
	case !t.counted:
		return ""
	case t.Unknown:
		return "unknown"
	case t.Members == 0:
		return "not running"
	}
	text, unowned := cli.Counted(int64(t.Members), "member"), t.Partitions
	var owners []string
	for _, name := range slices.Sorted(maps.Keys(t.Owners)) {
		owners = append(owners, fmt.Sprintf("%s (%d)", name, t.Owners[name]))
		unowned -= t.Owners[name]
	}
	if unowned > 0 {
		text += fmt.Sprintf(", %d unowned", unowned)
	}
	return strings.TrimSuffix(text+": "+strings.Join(owners, ", "), ": ")
}

func (t topInfo) partitionHeader() []string {
	if t.group != nil {
		return groupHeader
	}
	return streamHeader
}

// partitionRow goes under partitionHeader.
func (t topInfo) partitionRow(i int) []string {
	p := t.stream.Partitions[i]
	switch {
	case p.Err != nil:
		return []string{p.Name, "", "", "", "", p.Err.Error()}
	case t.group != nil:
		progress := t.group.Partitions[i]
		return []string{p.Name, offsetCell(lagOf(p, progress).Committed), shortRate(p.Rate), shortRate(progress.Rate), lagCell(short(float64(progress.Lag)), progress.Lost), progress.Owner}
	case p.Last < 0:
		return []string{p.Name, "", "", "0", shortRate(p.Rate), ""}
	}
	return []string{p.Name, fmt.Sprint(p.First), fmt.Sprint(p.Last), short(float64(p.Messages())), shortRate(p.Rate), ""}
}

// short writes a count in six characters at most: 99,999, then 100.0k, 1.2M and so on.
func short(n float64) string {
	if n < 99_999.5 {
		return cli.Commas(int64(n + 0.5))
	}
	const units = "kMGTPE"
	unit := 0
	for n /= 1000; n >= 999.95 && unit < len(units)-1; n /= 1000 {
		unit++
	}
	return fmt.Sprintf("%.1f%c", n, units[unit])
}

func shortRate(rate *float64) string {
	if rate == nil || *rate > 0 && *rate < 10 {
		return rateCell(rate)
	}
	return short(*rate)
}
