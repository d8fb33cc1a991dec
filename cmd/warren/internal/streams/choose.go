package streams

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/spf13/cobra"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/notebook"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// choice is the flags of redrive that pick dead letters.
type choice struct {
	partitions []string
	offsets    []int64
	from       relativePosition
	until      relativeEnd
	reason     string
}

// These flags keep their text, since a duration ago is another time in each run.
type (
	relativePosition struct {
		position
		text string
	}
	relativeEnd struct {
		end
		text string
	}
)

func (p *relativePosition) Set(text string) error { p.text = text; return p.position.Set(text) }
func (e *relativeEnd) Set(text string) error      { e.text = text; return e.end.Set(text) }

func (c *choice) bind(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringArrayVar(&c.partitions, "partition", nil, "only the dead letters in partition `P` of DEAD-LETTERS; may be repeated")
	flags.Int64SliceVar(&c.offsets, "offset", nil, "only the dead letters at these `OFFSETS` of DEAD-LETTERS")
	flags.Var(&c.from, "from", "only from an offset, an RFC 3339 time, or a duration ago")
	flags.Var(&c.until, "until", "only up to an offset, an RFC 3339 time, or a duration ago")
	flags.StringVar(&c.reason, "reason", "", "only the dead letters whose x-failed-reason contains `TEXT`")
	for _, name := range []string{"partition", "offset", "from", "until", "reason"} {
		cmd.MarkFlagsMutuallyExclusive("group", name)
	}
}

// String tells one choice from another. It is empty for all dead letters.
func (c *choice) String() string {
	if len(c.partitions)+len(c.offsets) == 0 && c.from.text+c.until.text+c.reason == "" {
		return ""
	}
	return fmt.Sprintf("%q %v %q %q %q", c.partitions, c.offsets, c.from.text, c.until.text, c.reason)
}

// narrow has a consumer read only what is chosen.
func (c *choice) narrow(ctx context.Context, cluster *superstream.Cluster, source topology.Stream, cfg *consumer.Config) error {
	if len(c.offsets) > 0 && len(c.partitions) != 1 && len(source.Partitions) > 1 {
		return cli.Usagef("%s has several partitions, each with offsets of its own: give --offset one --partition", source.Name)
	}
	cfg.Partitions, cfg.Start, cfg.StopAt = slices.Clone(c.partitions), consumer.Position(c.from.position), c.until.at
	cfg.Match = func(d *superstream.Delivery) bool {
		return (len(c.offsets) == 0 || slices.Contains(c.offsets, d.Offset)) && (c.reason == "" || strings.Contains(failed[string](d, "reason"), c.reason))
	}
	return cmp.Or(completePartitions(ctx, cluster, cfg),
		refuseDate(ctx, cluster, source.Name, "--from", cfg.Start), refuseDate(ctx, cluster, source.Name, "--until", cfg.StopAt))
}

// failed reads one of a dead letter's headers, and is zero if it has none of that type.
func failed[T any](d *superstream.Delivery, name string) (value T) {
	if p, err := d.Properties(); err == nil {
		value, _ = p.Headers["x-failed-"+name].(T)
	}
	return value
}

// lookAhead is how many offsets' notes are read at once.
const lookAhead = 256

// sentLetters knows which dead letters of a partition have been sent: those up to a group's
// offset, and later ones that were chosen, each of which has a note.
type sentLetters struct {
	notes      notebook.Book
	through    int64 // the group's offset
	lastChosen int64

	mu      sync.Mutex
	first   int64   // the offset that noted starts at
	noted   []bool  // as far as has been read
	unnoted []int64 // chosen in this run, and not yet committed
}

type sentByPartition struct {
	cluster *superstream.Cluster
	known   sync.Map
}

// in takes a partition that is newer than the look-up for one of which nothing is sent.
func (p *sentByPartition) in(partition string) *sentLetters {
	s, ok := p.known.Load(partition)
	if !ok {
		s, _ = p.known.LoadOrStore(partition, &sentLetters{notes: notebook.In(p.cluster, partition), through: -1, lastChosen: -1})
	}
	return s.(*sentLetters)
}

// findSent looks up each partition. Chosen letters count only for the stream's own group.
func findSent(ctx context.Context, cluster *superstream.Cluster, source, group string) (*sentByPartition, error) {
	lags, err := consumer.Lag(ctx, cluster, consumer.Config{Stream: source, Group: group})
	if err != nil {
		return nil, err
	}
	all := &sentByPartition{cluster: cluster}
	for _, lag := range lags {
		s := &sentLetters{notes: notebook.In(cluster, lag.Partition), through: lag.Committed, lastChosen: -1}
		last, found, err := s.notes.Get(ctx, note.LastChosen(redriveGroup))
		if err != nil {
			return nil, err
		}
		if found && group == redriveGroup {
			s.lastChosen = last
		}
		all.known.Store(lag.Partition, s)
	}
	return all, nil
}

func (s *sentLetters) has(ctx context.Context, offset int64) (_ bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if offset <= s.through || offset > s.lastChosen {
		return offset <= s.through, nil
	}
	if offset < s.first || offset >= s.first+int64(len(s.noted)) {
		names := make([]string, min(lookAhead, s.lastChosen-offset+1))
		for i := range names {
			names[i] = note.Chosen(redriveGroup, offset+int64(i))
		}
		s.first = offset
		if s.noted, err = s.notes.Has(ctx, names); err != nil {
			return false, err
		}
	}
	return s.noted[offset-s.first], nil
}

func (s *sentLetters) add(offset int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.unnoted = append(s.unnoted, offset)
}

// note records the chosen letters up to an offset, whose copies must be stored.
func (s *sentLetters) note(ctx context.Context, through int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	notes := map[string]int64{}
	for _, offset := range s.unnoted {
		if offset <= through {
			notes[note.Chosen(redriveGroup, offset)], s.lastChosen = offset, max(s.lastChosen, offset)
		}
	}
	if len(notes) == 0 {
		return nil
	}
	if err := s.notes.Put(ctx, note.LastChosen(redriveGroup), s.lastChosen); err != nil {
		return err
	}
	if err := s.notes.PutAll(ctx, notes); err != nil {
		return err
	}
	s.unnoted = slices.DeleteFunc(s.unnoted, func(offset int64) bool { return offset <= through })
	return nil
}

// letterInfo is a line of redrive --dry-run --json.
type letterInfo struct {
	Partition string  `json:"partition"`
	Offset    int64   `json:"offset"`
	Timestamp string  `json:"timestamp"`
	Key       *string `json:"key"`
	Group     string  `json:"group"`
	Reason    string  `json:"reason"`
}

// rehearse prints a line for each dead letter that a redrive would send, and stores nothing.
func (a *app) rehearse(ctx context.Context, t *transfer, cluster *superstream.Cluster) error {
	cfg := t.cfg.From
	sent, err := findSent(ctx, cluster, cfg.Stream, cmp.Or(cfg.Group, redriveGroup))
	if err != nil {
		return err
	}
	cfg.Group = ""
	c, err := consumer.New(cluster, cfg)
	if err != nil {
		return err
	}
	for d, err := range c.Messages(ctx) {
		if err != nil {
			return err
		}
		had, err := sent.in(d.Partition).has(ctx, d.Offset)
		if err == nil && !had && failed[string](d, "partition") != "" && failed[any](d, "omitted") == nil {
			t.sent.Add(1)
			err = a.printLetter(d, t.asJSON)
		}
		if err != nil {
			return err
		}
	}
	a.Notef("%s would be sent to %s", cli.Counted(t.sent.Load(), "message"), cli.Safe(t.cfg.To.Stream))
	return nil
}

func (a *app) printLetter(d *superstream.Delivery, asJSON bool) error {
	info := letterInfo{d.Partition, d.Offset, d.Timestamp.UTC().Format(cli.TimeLayout), nil, failed[string](d, "group"), failed[string](d, "reason")}
	if key, ok := d.Key(); ok {
		info.Key = &key
	}
	if asJSON {
		return cli.WriteJSONLines(a.Output(), []letterInfo{info})
	}
	reason, _, _ := strings.Cut(info.Reason, "\n")
	_, err := a.Output().Write(cli.Table([][]string{{info.Partition, fmt.Sprint(info.Offset), info.Timestamp, orZero(info.Key), info.Group, reason}}))
	return err
}
