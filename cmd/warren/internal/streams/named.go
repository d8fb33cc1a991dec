package streams

import (
	"context"
	"errors"
	"fmt"
	"hash/crc32"
	"math"
	"time"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/notebook"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// fingerprint stands for the first lines of an input.
type fingerprint struct {
	lines int64
	sum   uint32
}

// sumBits is how much of the sum a note has room for, below the count of lines.
const sumBits = 29

var (
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
	newline    = []byte("\n")
)

func (f fingerprint) with(line []byte) fingerprint {
	return fingerprint{f.lines + 1, crc32.Update(crc32.Update(f.sum, castagnoli, line), castagnoli, newline)}
}

func (f fingerprint) note() int64 {
	return math.MinInt64 | f.lines<<sumBits | int64(f.sum>>(32-sumBits))
}

// namedLoad ties the name of produce --name to one input. The broker skips a message by its
// number alone, so the lines' fingerprint is noted in the stream before any of them is sent.
// A run goes on only if its input begins with the lines that the note stands for.
type namedLoad struct {
	name     string
	notes    notebook.Book
	patience time.Duration // with an outage

	start, earlier fingerprint // of no lines, and of those that earlier runs may have sent
	// unnoted is the last sequence that the name had stored when it got its first note.
	// Those runs did not look for binding keys.
	unnoted uint64
	// unchecked tells that more is stored than the note stands for.
	unchecked bool
}

// resume checks the input, and leaves it to be read from its start. The settings are those
// that decide where a line goes.
func (n *namedLoad) resume(ctx context.Context, in *cli.Input, settings string, partitions []producer.PartitionStatus) error {
	var stored uint64
	for _, p := range partitions {
		stored = max(stored, p.Sequence)
	}
	unnoted, err := n.notes.Once(ctx, note.Name("unnoted", n.name), note.Kept|int64(stored))
	if err != nil {
		return err
	}
	noted, _, err := n.notes.Get(ctx, note.Name("input", n.name))
	if err != nil {
		return err
	}
	lines := noted & math.MaxInt64 >> sumBits
	n.start = fingerprint{sum: crc32.Checksum([]byte(settings), castagnoli)}
	n.earlier, n.unnoted, n.unchecked = n.start, uint64(unnoted&^note.Kept), stored > uint64(lines)
	if lines == 0 {
		return nil
	}
	err = in.Preview(func(line []byte) bool {
		n.earlier = n.earlier.with(line)
		return n.earlier.lines < lines
	})
	if err == nil && n.earlier.note() != noted {
		err = fmt.Errorf("--name %s was used for %s that this input does not begin with, or with other flags for keys and routing; nothing was sent: give each input a name of its own",
			n.name, cli.Counted(lines, "line"))
	}
	return err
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
		err := n.notes.Put(ctx, note.Name("input", n.name), f.note())
		if err == nil {
			return nil
		}
		if !superstream.Retryable(err) || !pause.Wait(ctx) {
			return fmt.Errorf("note how far the input has been read: %w", err)
		}
	}
}
