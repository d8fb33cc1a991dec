package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
)

// The contenders' names.
const (
	nameWarren  = "warren"
	nameReuse   = "warren-reuse" // with a consumer that reuses its buffers
	namePeer    = "peer"
	nameCeiling = "ceiling"
)

// client is what the scenarios need of Warren and of the official client.
type client interface {
	producer(ctx context.Context, stream string, o sending) (sender, error)
	// consume calls handle for each message from the first, in order within a
	// partition, until ctx ends.
	consume(ctx context.Context, stream string, o reading, handle func(partition string, body []byte)) error
	close()
}

type sending struct {
	// compression, if set, asks for sub-entries: "none", "gzip" and so on.
	compression string
	// recovering asks for all that the client offers against faults.
	recovering bool
}

type reading struct {
	group      string
	recovering bool
	assigned   func(partition string) // optional
}

// A sender may keep a body until its result is known.
type sender interface {
	// send calls done, if it is not nil, with the message's result.
	send(ctx context.Context, key string, body []byte, done func(partition string, err error)) error
	sendWait(ctx context.Context, key string, body []byte) error
	// flush returns nil once all that was sent is confirmed.
	flush(ctx context.Context) error
}

func connect(ctx context.Context, j job) (client, error) {
	if j.Contender == namePeer {
		return connectPeer(j)
	}
	return connectWarren(ctx, j, nil)
}

// using makes contenders of the named clients, which all do the same work.
func using(work func(context.Context, client, job, *meter) error, names ...string) []contender {
	var all []contender
	for _, name := range names {
		all = append(all, contender{name, func(ctx context.Context, j job, m *meter) error {
			c, err := connect(ctx, j)
			if err != nil {
				return err
			}
			defer c.close()
			return work(ctx, c, j, m)
		}})
	}
	return all
}

// partitionIndex is the number that ends a partition's name. It is cheaper than
// a map, which would be a good part of a fast consumer's work.
func partitionIndex(name string) int {
	n, unit := 0, 1
	for i := len(name) - 1; name[i] != '-'; i-- {
		n += int(name[i]-'0') * unit
		unit *= 10
	}
	return n
}

// keyCount is a power of two, and enough to fill 300 partitions evenly.
const keyCount = 1 << 14

func makeKeys() []string {
	keys := make([]string, keyCount)
	for i := range keys {
		keys[i] = "c-" + strconv.Itoa(i)
	}
	return keys
}

// makeBodies returns a power of two of different bodies. They are JSON-like
// text, so that compression has realistic work.
func makeBodies(size int) [][]byte {
	random := rand.New(rand.NewPCG(1, 2))
	count := 4096
	for count > 16 && count*size > 1<<20 {
		count /= 2
	}
	bodies := make([][]byte, count)
	for i := range bodies {
		var b []byte
		for len(b) < size {
			b = fmt.Appendf(b, `{"id":%d,"customer":"c-%d","amount":%.2f,"currency":"EUR","status":"%s"},`,
				random.Uint32(), random.IntN(keyCount), 1000*random.Float64(), []string{"open", "paid", "overdue"}[random.IntN(3)])
		}
		bodies[i] = b[:size:size]
	}
	return bodies
}
