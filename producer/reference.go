package producer

import (
	"crypto/rand"
	"sync"
	"time"

	"github.com/warren/warren/internal/conn"
)

// reference is the name under which the broker deduplicates a producer's
// resends, with the highest id that any of its holders has used.
type reference struct {
	name   string
	lastID uint64
}

// A stream remembers only 255 names, so a process lends those of its closed
// producers to its new ones. Each holder numbers on from the one before it,
// which needs no permission to ask the broker.
var spare struct {
	sync.Mutex
	references []reference
}

func borrowReference() reference {
	spare.Lock()
	defer spare.Unlock()
	if n := len(spare.references); n > 0 {
		r := spare.references[n-1]
		spare.references = spare.references[:n-1]
		return r
	}
	return reference{name: "warren-" + rand.Text()}
}

func returnReference(r reference) {
	spare.Lock()
	defer spare.Unlock()
	spare.references = append(spare.references, r)
}

// clockIDs is below any id that numberAfter gives, and above any that is counted from 1.
const clockIDs = 1 << 60

// numberAfter is where a producer with a Name and no sequences starts its ids. A
// predecessor that has died may still have frames on their way, which would make
// the broker drop new messages with ids at or below theirs. The clock runs ahead
// of any producer, and the margin covers a predecessor whose clock was fast.
func numberAfter(stored uint64) uint64 {
	const margin = 1 << 40
	return max(stored+margin, uint64(time.Now().UnixNano()), clockIDs)
}

// named holds the claims of the open producers.
var named sync.Map

type claim struct {
	pool         *conn.Pool
	stream, name string
}

func (p *Producer) claim() claim { return claim{p.pool, p.cfg.Stream, p.cfg.Name} }
