package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/url"
	"slices"

	"github.com/warren/warren/internal/access"
	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/progress"
	"github.com/warren/warren/topology"
)

// subscription is an entry in the broker's list of stream consumers.
type subscription struct {
	Queue      struct{ Name string }
	Active     bool
	Properties object[any]
	Connection object[any] `json:"connection_details"`
}

// member names the subscription's process: by what Warren's members say of themselves,
// or else by the address that it connects from.
func (s subscription) member() string {
	name, _ := s.Properties[note.MemberProperty].(string)
	if host, ok := s.Connection["peer_host"].(string); ok && name == "" {
		return net.JoinHostPort(host, fmt.Sprint(s.Connection["peer_port"]))
	}
	return cmp.Or(name, "unknown") // The broker has the address only once its statistics have run.
}

// seats are a group's members in one partition.
type seats struct {
	members int
	owner   string
	rosters []string // those that are counted in members
}

// roll has the running groups, by partition and then by name.
type roll map[string]map[string]seats

// roster names the one that the subscription's member is on, if any.
func (s subscription) roster() string {
	name, _ := s.Properties[note.RosterProperty].(string)
	return name
}

func (c *Client) roll(ctx context.Context) (roll, error) {
	subscriptions, err := get[[]subscription](ctx, c, route{"stream", "consumers", c.vhost}, columns("queue", "active", "properties", "connection_details"))
	// Of the members on a roster only a partition's owner is at its lock, but each has a session.
	all, sessions := roll{}, map[string]int{}
	for _, s := range subscriptions {
		if name, _ := s.Properties["name"].(string); note.Is(name) && s.roster() != "" {
			sessions[s.roster()]++
		}
	}
	for _, s := range subscriptions {
		group, _ := s.Properties["name"].(string)
		if fmt.Sprint(s.Properties["single-active-consumer"]) != "true" || group == "" || note.Is(group) {
			continue
		}
		if all[s.Queue.Name] == nil {
			all[s.Queue.Name] = map[string]seats{}
		}
		in := all[s.Queue.Name][group]
		switch roster := s.roster(); {
		case roster == "":
			in.members++
		case !slices.Contains(in.rosters, roster):
			in.members, in.rosters = in.members+max(sessions[roster], 1), append(in.rosters, roster)
		}
		if s.Active {
			in.owner = s.member()
		}
		all[s.Queue.Name][group] = in
	}
	return all, err
}

// checkSight fails if the broker hides other users' members, which it does without a word.
func (c *Client) checkSight(ctx context.Context) error {
	user, err := get[struct{ Tags []string }](ctx, c, route{"whoami"}, nil)
	if err != nil || slices.Contains(user.Tags, "monitoring") || slices.Contains(user.Tags, "administrator") {
		return err
	}
	return errs.Errorf(errs.ErrAccessRefused, "the management API shows this user only its own members: give it the tag monitoring")
}

// storedGroups lists the groups that have an offset or a bookmark in a partition, and are
// not forgotten.
func (c *Client) storedGroups(ctx context.Context, partition string) (groups []string, err error) {
	type tracking struct{ Offsets object[json.Number] }
	stored, err := get[tracking](ctx, c, route{"stream", c.vhost, partition, "tracking"}, url.Values{"type": {"offset"}})
	byBookmark := map[string]string{}
	for name := range stored.Offsets {
		switch group, ok := note.Bookmarked(name); {
		case ok:
			byBookmark[name] = cmp.Or(byBookmark[name], group)
		case name != "" && !note.Is(name):
			byBookmark[note.Bookmark(name)] = name
		}
	}
	for bookmark, group := range byBookmark {
		if value, ok := stored.Offsets[bookmark]; !ok || progress.Parse(number(value)).Exists {
			groups = append(groups, group)
		}
	}
	return groups, err
}

// Forget takes a group that is no longer used out of the lists of a stream's groups, where it
// would otherwise stay for good. Its offsets are left for retention to remove, and it is listed
// again if it runs. It does not need the management API.
func (c *Client) Forget(ctx context.Context, stream, group string) error {
	if err := access.CheckName("the group", group); err != nil {
		return err
	}
	found, err := topology.Discover(ctx, c.cluster, stream)
	if err != nil {
		return err
	}
	known := false
	err = c.atLeaders(ctx, found.Names(), func(a *conn.Attachment) error {
		places, err := progress.Read(a.Context(), a, 0, group)
		if err != nil || !places[0].Exists {
			return err
		}
		known = true
		return progress.Forget(a, group)
	})
	if err == nil && !known {
		return errNoGroup(stream, group)
	}
	return err
}
