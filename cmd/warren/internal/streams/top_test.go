package streams

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"github.com/warren/warren/admin"
)

func wideLook() look {
	const hostile = "\x1b[2J\x07\u202e"
	s := admin.StreamState{Name: hostile + "客户" + strings.Repeat("n", 100), Groups: []admin.GroupState{{Name: "g" + hostile, Members: 2}}}
	for i := range 1000 {
		s.Partitions = append(s.Partitions, admin.PartitionState{Name: fmt.Sprint("p-", i, hostile), Last: 1e12, Rate: new(1234.5)})
		s.Groups[0].Partitions = append(s.Groups[0].Partitions, admin.Progress{Stored: true, Committed: 1e12 - 777, Lag: 777, Owner: fmt.Sprint(i%2, hostile)})
	}
	s.Partitions[1].Err = errors.New("gone\n" + hostile)
	return look{at: time.Now(), streams: []admin.StreamState{s}}
}

func TestTopFitsItsScreenAndShowsControlCharactersAsText(t *testing.T) {
	for _, size := range []tea.WindowSizeMsg{{Width: 80, Height: 24}, {Width: 200, Height: 50}} {
		s := &topScreen{owners: true}
		expect := func(msg tea.Msg, mentions ...string) {
			t.Helper()
			s.Update(msg)
			content := s.View().Content
			lines := strings.Split(content, "\n")
			for _, line := range lines {
				if ansi.StringWidth(line) > size.Width || strings.ContainsAny(line, "\x07\u202e") || strings.Contains(line, "\x1b[2J") {
					t.Errorf("at %d columns: %q", size.Width, line)
				}
			}
			for _, mention := range mentions {
				if len(lines) != size.Height || !strings.Contains(ansi.Strip(content), mention) {
					t.Errorf("%q is not in these %d lines:\n%s", mention, len(lines), ansi.Strip(content))
				}
			}
		}
		expect(size, "looking")
		expect(tea.KeyPressMsg{Code: tea.KeyEnter}, "looking")
		expect(wideLook(), `\u001b[2J`, "1.2M", "777.0k", "2 members", "gone")
		expect(tea.KeyPressMsg{Code: tea.KeyDown}, "row 2 of 2")
		expect(tea.KeyPressMsg{Code: tea.KeyEnter}, "OWNER", "p-0", "999999999223")
		expect(tea.KeyPressMsg{Code: tea.KeyEnd}, "p-999", "row 1000 of 1000")
		expect(look{err: errors.New("no answer")}, "p-999", "no answer")
		expect(look{at: time.Now()}, "row 0 of 0")
		s.Update(tea.WindowSizeMsg{Width: 3, Height: 1})
		s.Update(wideLook())
		s.View()
	}
}
