package streams

import (
	"fmt"
	"slices"
	"strings"
	"time"

	tea "charm.land/bubbletea/v2"
	"charm.land/lipgloss/v2"
	"charm.land/lipgloss/v2/table"
	"github.com/charmbracelet/x/ansi"

	"github.com/warren/warren/cmd/warren/internal/cli"
)

const (
	// frameLines are the lines that are not rows: the title, the header, its rule and the footer.
	frameLines = 4
	// numberWidth is the least for a column of numbers, so that it does not move as they change.
	numberWidth = 6
	columnGap   = 2
)

var (
	strong  = lipgloss.NewStyle().Bold(true)
	faint   = lipgloss.NewStyle().Faint(true)
	alarmed = lipgloss.NewStyle().Foreground(lipgloss.Red)
)

// topScreen is top's view: the streams and their groups, or the partitions of one of those.
// Only the rows that fit are formatted.
type topScreen struct {
	width, height int
	owners        bool // the looks have them

	at      time.Time // of the last look that succeeded
	infos   []topInfo
	trouble error

	overview, partitions scroll
	opened               bool // the partitions of the overview's row are shown
}

// scroll is a place in a list: the row that is picked, and the first that is shown.
type scroll struct{ row, top int }

// move keeps the picked row in the list and on the page.
func (s *scroll) move(by, rows, page int) {
	s.row = max(min(s.row+by, rows-1), 0)
	s.top = max(min(s.top, s.row, rows-page), s.row-page+1, 0)
}

func (s *topScreen) page() int { return max(s.height-frameLines, 1) }

// list is the one on the screen, and its length.
func (s *topScreen) list() (*scroll, int) {
	if s.opened {
		return &s.partitions, s.infos[s.overview.row].Partitions
	}
	return &s.overview, len(s.infos)
}

func (s *topScreen) Init() tea.Cmd { return nil }

func (s *topScreen) Update(msg tea.Msg) (tea.Model, tea.Cmd) {
	by := 0
	switch msg := msg.(type) {
	case tea.WindowSizeMsg:
		s.width, s.height = msg.Width, msg.Height
	case look:
		s.take(msg)
	case tea.KeyPressMsg:
		_, rows := s.list()
		switch key := msg.String(); key {
		case "q", "ctrl+c":
			return s, tea.Quit
		case "enter", "right", "l":
			if !s.opened && rows > 0 {
				s.opened, s.partitions = true, scroll{}
			}
		case "esc", "left", "h":
			s.opened = false
		default:
			by = map[string]int{"up": -1, "k": -1, "down": 1, "j": 1, "pgup": -s.page(), "pgdown": s.page(), "home": -rows, "end": rows}[key]
		}
	}
	at, rows := s.list()
	at.move(by, rows, s.page())
	return s, nil
}

// take shows a new look, with the same stream or group picked. After one that failed, the
// last figures stay.
func (s *topScreen) take(l look) {
	s.trouble = l.trouble()
	if l.err != nil {
		return
	}
	before := s.infos
	s.at, s.infos = l.at, summarize(l, s.owners)
	if len(before) == 0 {
		return
	}
	picked := before[s.overview.row]
	row := slices.IndexFunc(s.infos, func(t topInfo) bool { return t.Stream == picked.Stream && orZero(t.Group) == orZero(picked.Group) })
	if row < 0 {
		s.opened = false
		return
	}
	s.overview.row = row
}

func (s *topScreen) View() tea.View {
	lines := append([]string{s.title()}, strings.Split(s.table(), "\n")...)
	for len(lines) < s.height-1 {
		lines = append(lines, "")
	}
	lines = append(lines, s.footer())
	for i, line := range lines {
		lines[i] = ansi.Truncate(line, s.width, "…")
	}
	view := tea.NewView(strings.Join(lines, "\n"))
	view.AltScreen = true
	return view
}

func (s *topScreen) title() string {
	name := strong.Render("warren top")
	if s.at.IsZero() {
		return name + "  looking…"
	}
	at, rows := s.list()
	title := fmt.Sprintf("%s  %s  row %d of %d", name, s.at.Format(time.TimeOnly), min(at.row+1, rows), rows)
	if !s.opened {
		return title
	}
	picked := s.infos[s.overview.row]
	if picked.Group != nil {
		title += "  " + cli.Safe(*picked.Group) + " on"
		return title + " " + cli.Safe(picked.Stream)
	}
	return title + "  " + cli.Safe(picked.Stream)
}

func (s *topScreen) footer() string {
	switch {
	case s.trouble != nil:
		return alarmed.Render(cli.Safe(cli.HidePasswords(s.trouble.Error())))
	case s.opened:
		return faint.Render("↑↓ move   esc back   q quit")
	}
	return faint.Render("↑↓ move   enter partitions   q quit")
}

func (s *topScreen) table() string {
	at, count := s.list()
	header, rowAt := overviewHeader, func(i int) []string { return s.infos[i].row() }
	if s.opened {
		picked := s.infos[s.overview.row]
		header, rowAt = picked.partitionHeader(), picked.partitionRow
	}
	rows := [][]string{slices.Clone(header)}
	for i := at.top; i < min(at.top+s.page(), count); i++ {
		rows = append(rows, rowAt(i))
	}
	widths := fit(rows, s.width)
	last := len(widths) - 1
	return table.New().Headers(rows[0]...).Rows(rows[1:]...).Wrap(false).
		BorderTop(false).BorderBottom(false).BorderLeft(false).BorderRight(false).BorderColumn(false).BorderStyle(faint).
		StyleFunc(func(row, column int) lipgloss.Style {
			style := lipgloss.NewStyle().Width(widths[column])
			if column < last {
				style = style.Width(widths[column] + columnGap).PaddingRight(columnGap)
			}
			if column > 0 && column < last {
				style = style.Align(lipgloss.Right)
			}
			if row == table.HeaderRow {
				return style.Bold(true)
			}
			return style.Reverse(at.top+row == at.row).Bold(!s.opened && s.infos[at.top+row].group == nil)
		}).String()
}

// fit makes every cell safe, and cuts the first and last columns so that the rows fill a
// width. Numbers are never cut. It returns the columns' widths.
func fit(rows [][]string, width int) []int {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i := range row {
			row[i] = cli.Safe(row[i])
			widths[i] = max(widths[i], ansi.StringWidth(row[i]), numberWidth)
		}
	}
	last := len(widths) - 1
	room := width - last*columnGap
	for _, w := range widths[1:last] {
		room -= w
	}
	widths[0] = max(min(widths[0], max(room*2/3, room-widths[last])), numberWidth)
	widths[last] = max(room-widths[0], 1)
	for _, row := range rows {
		row[0], row[last] = ansi.Truncate(row[0], widths[0], "…"), ansi.Truncate(row[last], widths[last], "…")
	}
	return widths
}
