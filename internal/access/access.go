// Package access lets Warren's packages reach inside a cluster handle, which
// exports no plumbing.
package access

import (
	"errors"

	"github.com/warren/warren/internal/conn"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/wire"
	"github.com/warren/warren/superstream"
)

// Pool returns the cluster's connections.
func Pool(c *superstream.Cluster) *conn.Pool { return (*conn.Handle[superstream.Hooks])(c).Pool() }

// Hooks returns the cluster's hooks.
func Hooks(c *superstream.Cluster) *superstream.Hooks {
	return (*conn.Handle[superstream.Hooks])(c).Hooks()
}

// Unhooked returns a handle with the same connections, for Warren's own streams.
func Unhooked(c *superstream.Cluster) *superstream.Cluster {
	return (*superstream.Cluster)(conn.NewHandle(Pool(c), superstream.Hooks{}))
}

// ErrNoCluster is the error for a nil cluster handle.
var ErrNoCluster = errors.New("the cluster is nil: get one from superstream.Connect")

// CheckName checks a required name, such as a stream's or a group's, against
// the broker's limit. The field is named in the error.
func CheckName(field, name string) error {
	switch {
	case name == "":
		return errs.Invalid("%s is empty: give it a name", field)
	case len(name) > wire.MaxName:
		return errs.Invalid("%s has %d bytes, and the broker allows %d: shorten it", field, len(name), wire.MaxName)
	}
	return nil
}
