package waitlist

import (
	"context"
	"errors"
	"path/filepath"
	"testing"
)

func TestFirstComeFirstServed(t *testing.T) {
	q := Queue(filepath.Join(t.TempDir(), "queue"))
	var tickets []*Ticket
	for _, kind := range []string{"a", "a", Private, Private, "a", "b", "b"} {
		ticket, err := q.Join(kind)
		if err != nil {
			t.Fatal(err)
		}
		tickets = append(tickets, ticket)
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	// Each step lists who is admitted, and then the oldest leaves.
	for _, want := range []string{"yy-----", "y-----", "y----", "y---", "y--", "yy", "y"} {
		var got []byte
		for _, ticket := range tickets {
			switch err := ticket.Wait(ended); {
			case err == nil:
				got = append(got, 'y')
			case errors.Is(err, context.Canceled):
				got = append(got, '-')
			default:
				t.Fatal(err)
			}
		}
		if string(got) != want {
			t.Errorf("admitted %s, want %s", got, want)
		}
		tickets[0].Leave()
		tickets = tickets[1:]
	}
}
