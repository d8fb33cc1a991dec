package streams

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// retentionInfo is the retention in force, in a line of JSON. What is not set is null.
type retentionInfo struct {
	MaxAge       *int64  `json:"max_age_seconds"`
	MaxBytes     *int64  `json:"max_bytes"`
	SegmentBytes *int64  `json:"segment_bytes"`
	Policy       *string `json:"policy"`
}

var retentionHeader = []string{"MAX AGE", "MAX BYTES"}

// orNull is nil for the zero value.
func orNull[T comparable](v T) *T {
	if v == *new(T) {
		return nil
	}
	return &v
}

// orZero undoes orNull.
func orZero[T any](v *T) T { return *cmp.Or(v, new(T)) }

func retentionOf(p admin.Partition) *retentionInfo {
	r := p.Retention
	return &retentionInfo{orNull(int64(r.MaxAge / time.Second)), orNull(r.MaxBytes), orNull(r.SegmentBytes), orNull(p.Policy)}
}

// cells go under retentionHeader. A nil retention is one that could not be read.
func (r *retentionInfo) cells() []string {
	if r == nil {
		return []string{"?", "?"}
	}
	cells := make([]string, 2)
	if r.MaxAge != nil {
		cells[0] = cli.Duration(time.Duration(*r.MaxAge) * time.Second)
	}
	if r.MaxBytes != nil {
		cells[1] = cli.Bytes(*r.MaxBytes)
	}
	return cells
}

func (a *app) noteRetention(s admin.Stream) {
	cells := retentionOf(s.Partitions[0]).cells()
	a.Notef("the retention of each partition of %s: max age %s, max bytes %s", cli.Safe(s.Name), cmp.Or(cells[0], "none"), cmp.Or(cells[1], "none"))
}

func (a *app) topologyAlter() *cobra.Command {
	var (
		to     admin.Retention
		asJSON bool
	)
	cmd := &cobra.Command{
		Use:   "alter NAME [--max-age 48h] [--max-bytes 10GB]",
		Short: "Change the retention of every partition",
		Long: `Change the retention of every partition, and print what is then in force. Shorter retention removes
messages for good. It puts the policy warren-retention-NAME, and so needs --management-url with a user who
has the tag policymaker.

Only one policy applies to a stream, so the new one starts as a copy of any that applied before. topology delete
removes it only if it has --management-url. Otherwise it applies to the next stream of that name.`,
		Example: "  warren topology alter invoices --max-age 48h",
		Args:    cli.Arguments("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := a.NeedManagement("change retention"); err != nil {
				return err
			}
			return a.WithAdmin(cmd.Context(), func(_ *superstream.Cluster, client *admin.Client) error {
				s, err := client.SetRetention(cmd.Context(), args[0], to)
				if err != nil {
					return err
				}
				info := settingsOf(s)
				return cli.Show(a.Output(), asJSON, []settingsInfo{info}, append([]string{"NAME", "PARTITIONS"}, retentionHeader...), func(s settingsInfo) []string {
					return append([]string{s.Name, fmt.Sprint(s.Partitions)}, s.cells()...)
				})
			})
		},
	}
	bindRetention(cmd, &to.MaxAge, &to.MaxBytes)
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object")
	cmd.MarkFlagsOneRequired("max-age", "max-bytes")
	return cmd
}

func bindRetention(cmd *cobra.Command, age *time.Duration, bytes *int64) {
	cmd.Flags().Var((*cli.Span)(age), "max-age", "remove segments older than this, such as 24h or 7d")
	cmd.Flags().Var((*cli.ByteSize)(bytes), "max-bytes", "keep about this much in each partition, such as 10GB")
}

// addRetention only logs a failure, since the rest is still worth showing.
func (a *app) addRetention(ctx context.Context, client *admin.Client, name string, infos []partitionInfo) {
	s, err := client.Stream(ctx, name)
	if err != nil {
		a.Log.Warn("cannot read the retention", "error", err)
	}
	byName := map[string]*retentionInfo{}
	for _, p := range s.Partitions {
		byName[p.Name] = retentionOf(p)
	}
	for i := range infos {
		infos[i].retentionInfo = byName[infos[i].Partition]
	}
}

// inheritSettings fills in what a stream was created with, where the flags leave it out or
// give what a policy has put in its place.
func (a *app) inheritSettings(ctx context.Context, client *admin.Client, spec *topology.Spec) error {
	if !a.HasManagement() {
		return nil
	}
	s, err := client.Stream(ctx, spec.Name)
	if err != nil {
		return err
	}
	p := s.Partitions[0]
	if spec.MaxAge == 0 || spec.MaxAge == p.Retention.MaxAge {
		spec.MaxAge = p.Declared.MaxAge
	}
	if spec.MaxBytes == 0 || spec.MaxBytes == p.Retention.MaxBytes {
		spec.MaxBytes = p.Declared.MaxBytes
	}
	spec.SegmentBytes, spec.Replicas, spec.FilterBytes = cmp.Or(spec.SegmentBytes, p.Declared.SegmentBytes), cmp.Or(spec.Replicas, p.Replicas), p.FilterBytes
	return nil
}

func (a *app) extendRetention(ctx context.Context, client *admin.Client, name string) error {
	if !a.HasManagement() {
		return nil
	}
	s, err := client.ExtendRetention(ctx, name)
	if err != nil {
		return fmt.Errorf("give the new partitions the others' retention (run this again to finish): %w", err)
	}
	a.noteRetention(s)
	return nil
}

// removePolicy keeps a deleted stream's altered retention from applying to the next of its name.
func (a *app) removePolicy(ctx context.Context, client *admin.Client, name string) {
	if !a.HasManagement() {
		return
	}
	if err := client.ResetRetention(ctx, name); err != nil {
		a.Log.Warn("cannot remove the policy that topology alter may have put", "error", err)
	}
}
