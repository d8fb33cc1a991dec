package streams

import (
	"cmp"
	"context"
	"errors"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/superstream"
)

// examineGroups checks that the management API will list the groups of a stream, or of
// every stream, and their members.
func (d *doctor) examineGroups(ctx context.Context, a *app, name string) {
	var streams []admin.StreamState
	err := a.WithAdmin(ctx, func(_ *superstream.Cluster, client *admin.Client) (err error) {
		streams, err = lookOnce(ctx, client, admin.MonitorConfig{Stream: name, Owners: true})
		return err
	})
	var groupsErr, membersErr error
	for _, s := range streams {
		groupsErr, membersErr = cmp.Or(groupsErr, s.GroupsErr), cmp.Or(membersErr, s.MembersErr)
	}
	f := finding{"groups", name, verdictOK, "the management API lists the groups and their members", ""}
	if trouble := cmp.Or(err, groupsErr, membersErr); trouble != nil {
		f.Verdict, f.Detail, f.Remedy = verdictWarn, trouble.Error(), "until then, top, group and lag --all do not show everything"
		if err != nil || errors.Is(trouble, superstream.ErrUnsupported) {
			f.Verdict = verdictFail
		}
	}
	d.report(f)
}
