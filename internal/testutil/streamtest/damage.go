package streamtest

import (
	"fmt"
	"slices"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/wire"
)

// cutShort stops a stream's writer, removes the chunks from an offset on from its files, and
// kills it. An index has a header of 8 bytes, and then 29 for each chunk.
const cutShort = `
{ok, Q} = rabbit_amqqueue:lookup(rabbit_misc:r(<<%q>>, queue, <<%q>>)),
Writer = amqqueue:get_pid(Q),
ok = sys:suspend(Writer),
Keep = fun(File, Size) -> {ok, Data} = file:read_file(File), ok = file:write_file(File, binary:part(Data, 0, Size)) end,
Dir = osiris_log:directory(maps:get(name, amqqueue:get_type_state(Q))),
[begin
	{ok, <<_:8/binary, Chunks/binary>>} = file:read_file(Index),
	Segment = filename:rootname(Index) ++ ".segment",
	case [Position || <<Id:64, _:128, Position:32, _>> <= Chunks, Id >= %d] of
		[] -> ok;
		[8 | _] -> file:delete(Index), file:delete(Segment);
		[First | _] = Lost -> Keep(Index, 8 + byte_size(Chunks) - 29 * length(Lost)), Keep(Segment, First)
	end
end || Index <- filelib:wildcard(filename:join(unicode:characters_to_list(Dir), "*.index"))],
exit(Writer, kill).`

// LoseEnd leaves a partition on one real node as a power cut or a kill can: without what it had
// from an offset on, and with a new leader.
func (e *Env) LoseEnd(partition string, offset int64) {
	e.T.Helper()
	_, err := e.Broker.Node(0).Ctl(e.Ctx, "rabbitmqctl", "eval", fmt.Sprintf(cutShort, e.Broker.VHost(), partition, offset))
	e.Must(err)
	testutil.Eventually(e.T, "a new leader", func() bool {
		return access.Pool(e.Cluster).AtLeader(e.Ctx, partition, conn.Tracking, func(*conn.Attachment) error { return nil }) == nil
	})
}

// LoseBatchAtRoll is LoseEnd from the last batch of messages that has started a segment.
func (e *Env) LoseBatchAtRoll(partition string) {
	e.T.Helper()
	chunks := e.Chunks(partition)
	for i := len(chunks) - 2; i >= 0; i-- {
		if chunks[i].Snapshot && chunks[i+1].User && hasBatch(chunks[i]) {
			e.LoseEnd(partition, chunks[i].End())
			return
		}
	}
	e.T.Fatalf("no batch has started a segment of %s", partition)
}

// LostBatches counts the snapshots in a partition that have the sequences of a batch, and
// were the last that their leader wrote.
func (e *Env) LostBatches(partition string) (n int) {
	e.T.Helper()
	chunks := e.Chunks(partition)
	for i, c := range chunks {
		if c.Snapshot && hasBatch(c) && (i == len(chunks)-1 || chunks[i+1].Epoch > c.Epoch) {
			n++
		}
	}
	return n
}

func hasBatch(snapshot conn.Tracked) bool {
	return slices.ContainsFunc(snapshot.Sequences, func(s wire.Sequence) bool { return s.At == snapshot.First })
}

// Chunks lists a partition's chunks of every kind.
func (e *Env) Chunks(partition string) (chunks []conn.Tracked) {
	e.T.Helper()
	pool := access.Pool(e.Cluster)
	b, err := pool.Seek(e.Ctx, partition, wire.OffsetSpec{Type: wire.OffsetLast})
	e.Must(err)
	e.Must(pool.Scan(e.Ctx, partition, b.First, b.LastChunk, func(c conn.Tracked) { chunks = append(chunks, c) }))
	return chunks
}
