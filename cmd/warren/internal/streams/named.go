package streams

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"time"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/notebook"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// fingerprint stands for the first lines of an input.
type fingerprint struct {
	lines int64
	sum   uint32
}

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	newline    = []byte("\n")
)

func startOf(keying string, byKey bool) fingerprint {
	return fingerprint{sum: crc32.Checksum(fmt.Append(nil, keying, byKey), castagnoli)}
}

func (f fingerprint) with(line []byte) fingerprint {
	return fingerprint{f.lines + 1, crc32.Update(crc32.Update(f.sum, castagnoli, line), castagnoli, newline)}
}

func (f fingerprint) note() note.Fingerprint { return note.NewFingerprint(f.lines, f.sum) }

// namedLoad ties the name of produce --name to one input. The broker skips a message by its
// number alone, so the lines' fingerprint is noted in the stream before any of them is sent.
// A run goes on only if its input begins with the lines that the note stands for.
type namedLoad struct {
	name     string
	cluster  *superstream.Cluster
	body     func(line []byte) []byte // of the line's message
	notes    notebook.Book
	patience time.Duration // with an outage

	start, earlier fingerprint // of no lines, and of those that earlier runs may have sent
	// unnoted is the last sequence that the name had stored when it got its first note.
	// Those runs did not look for binding keys.
	unnoted uint64
	// unchecked tells that more is stored than the note stands for, and could not be compared.
	unchecked bool
}

// resume checks the input, and leaves it to be read from its start. The flags for keys, and
// whether routing is by binding key, decide where a line goes.
func (n *namedLoad) resume(ctx context.Context, in *cli.Input, keying string, byKey bool, partitions []producer.PartitionStatus) error {
	furthest := slices.MaxFunc(partitions, func(a, b producer.PartitionStatus) int { return cmp.Compare(a.Sequence, b.Sequence) })
	stored := int64(furthest.Sequence)
	unnoted, err := n.notes.Once(ctx, note.Unnoted(n.name), note.UnnotedValue(furthest.Sequence))
	if err != nil {
		return err
	}
	value, _, err := n.notes.Get(ctx, note.Lines(n.name))
	if err != nil {
		return err
	}
	noted := note.Fingerprint(value)
	lines := noted.Lines()
	n.start = startOf(keying, byKey)
	followingKeys := startOf(keying, true)
	n.earlier, n.unnoted = n.start, note.ParseUnnoted(unnoted)
	used := max(lines, stored)
	if used == 0 {
		return nil
	}
	var (
		read int64
		last []byte
	)
	err = in.Preview(func(line []byte) bool {
		if read++; read <= lines {
			n.earlier, followingKeys = n.earlier.with(line), followingKeys.with(line)
		}
		if read == used {
			last = bytes.Clone(line)
		}
		return read < used
	})
	// A run that stopped at its first new line has noted a routing by which it sent nothing.
	rerouted := uint64(lines) <= n.unnoted && followingKeys.note() == noted
	same := read == used && (lines == 0 || n.earlier.note() == noted || rerouted)
	if err == nil && same && stored > lines {
		same, err = n.mayHold(ctx, furthest.Partition, n.body(last))
	}
	if err == nil && !same {
		err = fmt.Errorf("--name %s was used for %s that this input does not begin with, or with other flags for keys and routing; nothing was sent: give each input a name of its own",
			n.name, cli.Counted(used, "line"))
	}
	return err
}

// maxSearched is how many of a partition's last offsets mayHold reads.
const maxSearched = 1_000_000

// mayHold looks for the last message that the name has stored without a note, as a program's
// producer does. It reports false only if it has seen all that the partition ever held.
func (n *namedLoad) mayHold(ctx context.Context, partition string, body []byte) (bool, error) {
	held, err := topology.Offsets(ctx, n.cluster, partition)
	if err != nil {
		return false, err
	}
	from, found := max(held.First, held.Last-maxSearched), false
	c, err := consumer.New(n.cluster, consumer.Config{Stream: partition, Start: consumer.AtOffset(from), StopAtEnd: true, ReuseBuffers: true})
	if err != nil {
		return false, err
	}
	err = c.Run(ctx, func(_ context.Context, d *superstream.Delivery) error {
		found = found || bytes.Equal(d.Body, body)
		return nil
	})
	n.unchecked = !found
	return found || from > 0, err
}

// send notes each batch of lines, and then sends it.
func (n *namedLoad) send(ctx context.Context, in *cli.Input, send func(cli.Line) error) error {
	read := n.start
	return in.Batches(func(batch []cli.Line) error {
		sent := read
		for _, line := range batch {
			read = read.with(line.Text)
		}
		if read.lines > n.earlier.lines {
			if err := n.note(ctx, read); err != nil {
				return err
			}
		}
		for i, line := range batch {
			if err := send(line); err != nil {
				// The note goes back to before this line, so that it can be mended.
				for _, line := range batch[:i] {
					sent = sent.with(line.Text)
				}
				if sent.lines < n.earlier.lines {
					sent = n.earlier
				}
				return errors.Join(err, n.note(ctx, sent))
			}
		}
		return nil
	})
}

func (n *namedLoad) note(ctx context.Context, f fingerprint) error {
	ctx, cancel := context.WithTimeout(ctx, n.patience)
	defer cancel()
	for pause := (retry.Backoff{First: 50 * time.Millisecond, Max: time.Second}); ; {
		err := n.notes.Put(ctx, note.Lines(n.name), int64(f.note()))
		if err == nil {
			return nil
		}
		if !superstream.Retryable(err) || !pause.Wait(ctx) {
			return fmt.Errorf("note how far the input has been read: %w", err)
		}
	}
}
