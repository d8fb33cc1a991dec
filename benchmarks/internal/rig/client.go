package rig

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strconv"
)

// The contenders' names.
const (
	NameWarren  = "warren"
	NameChunks  = "warren-chunks" // with the consumer that makes nothing for each message
	NameBatch   = "warren-batch"  // with SendBatch
	NamePeer    = "peer"
	NameCeiling = "ceiling"
)

// SubEntrySize is how many messages each client packs into a sub-entry.
const SubEntrySize = 100

// Client is what the scenarios need of Warren and of the official client.
type Client interface {
	Producer(ctx context.Context, stream string, o Sending) (Sender, error)
	// Consume calls handle for each message from the first, in order within a
	// partition, until ctx ends.
	Consume(ctx context.Context, stream string, o Reading, handle func(partition string, body []byte)) error
	OrderProducer(ctx context.Context, stream string) (OrderSender, error)
	// ConsumeOrders is Consume in a group, with each body decoded and one header read.
	ConsumeOrders(ctx context.Context, stream, group string, handle func(partition, tenant string, o *Order)) error
	Close()
}

// Sending holds a producer's options.
type Sending struct {
	SubEntries bool
	// Recovering asks for all that the client offers against faults.
	Recovering bool
}

// Reading holds a consumer's options.
type Reading struct {
	Group      string
	Recovering bool
	Assigned   func(partition string) // optional, and for the official client only
}

// A Sender may keep a body until its result is known.
type Sender interface {
	// Send calls done, if it is not nil, with the message's result.
	Send(ctx context.Context, key string, body []byte, done func(partition string, err error)) error
	// Flush returns nil once all that was sent is confirmed.
	Flush(ctx context.Context) error
}

// Connect connects the job's contender.
func Connect(ctx context.Context, j Job) (Client, error) {
	if j.Contender == NamePeer {
		return connectPeer(j)
	}
	return ConnectWarren(ctx, j, nil)
}

// PartitionIndex is the number that ends a partition's name. It is cheaper than
// a map, which would be a good part of a fast consumer's work.
func PartitionIndex(name string) int {
	n, unit := 0, 1
	for i := len(name) - 1; name[i] != '-'; i-- {
		n += int(name[i]-'0') * unit
		unit *= 10
	}
	return n
}

// KeyCount is a power of two, and enough to fill 300 partitions evenly.
const KeyCount = 1 << 14

// MakeKeys returns KeyCount different keys.
func MakeKeys() []string {
	keys := make([]string, KeyCount)
	for i := range keys {
		keys[i] = "c-" + strconv.Itoa(i)
	}
	return keys
}

// MakeBodies returns a power of two of different bodies of JSON-like text.
func MakeBodies(size int) [][]byte {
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
				random.Uint32(), random.IntN(KeyCount), 1000*random.Float64(), []string{"open", "paid", "overdue"}[random.IntN(3)])
		}
		bodies[i] = b[:size:size]
	}
	return bodies
}
