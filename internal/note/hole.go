package note

import (
	"fmt"

	"github.com/warren/warren/internal/conn"
)

// Hole names the sequences up to End that the broker has for a publisher, and whose messages
// it never wrote.
type Hole struct {
	Publisher string
	End       uint64
}

func (h Hole) name(kind string) string { return Name(kind, fmt.Sprint(h.End, " ", h.Publisher)) }

// Refill is the publisher's name under which the hole is filled.
func (h Hole) Refill() string { return h.name("refill") }

// Start reads the sequence after which the hole starts, if there is such a hole.
func (h Hole) Start(a *conn.Attachment) (start uint64, found bool, err error) {
	stored, found, err := a.QueryOffset(a.Context(), h.name("hole"), a.Stream())
	return Narrow(stored), found, err
}

// KeepStart notes the hole unless it is noted. Every caller must have found the same start.
func (h Hole) KeepStart(a *conn.Attachment, start uint64) error {
	_, err := Default(a, h.name("hole"), Wide(start))
	return err
}

var searchedName = Name("searched", "")

// Searched reads the leader's epoch whose end is the next to be searched for holes.
func Searched(a *conn.Attachment) (epoch uint64, err error) {
	stored, found, err := a.QueryOffset(a.Context(), searchedName, a.Stream())
	if !found {
		return 1, err
	}
	return Narrow(stored), err
}

// PutSearched notes what [Searched] is to give.
func PutSearched(a *conn.Attachment, epoch uint64) error {
	_, _, err := a.PutOffset(a.Context(), searchedName, a.Stream(), Wide(epoch))
	return err
}
