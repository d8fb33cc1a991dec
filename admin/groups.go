package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/url"

	"github.com/warren/warren/internal/note"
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
}

// roll has the running groups, by partition and then by name.
type roll map[string]map[string]seats

func (c *Client) roll(ctx context.Context) (roll, error) {
	subscriptions, err := get[[]subscription](ctx, c, route{"stream", "consumers", c.vhost}, columns("queue", "active", "properties", "connection_details"))
	all := roll{}
	for _, s := range subscriptions {
		group, _ := s.Properties["name"].(string)
		if fmt.Sprint(s.Properties["single-active-consumer"]) != "true" || group == "" || note.Is(group) {
			continue
		}
		if all[s.Queue.Name] == nil {
			all[s.Queue.Name] = map[string]seats{}
		}
		in := all[s.Queue.Name][group]
		in.members++
		if s.Active {
			in.owner = s.member()
		}
		all[s.Queue.Name][group] = in
	}
	return all, err
}

// storedGroups lists the names that have an offset in a partition, without Warren's own.
func (c *Client) storedGroups(ctx context.Context, partition string) (groups []string, err error) {
	type tracking struct{ Offsets object[json.RawMessage] }
	stored, err := get[tracking](ctx, c, route{"stream", c.vhost, partition, "tracking"}, url.Values{"type": {"offset"}})
	for name := range stored.Offsets {
		if name != "" && !note.Is(name) {
			groups = append(groups, name)
		}
	}
	return groups, err
}
