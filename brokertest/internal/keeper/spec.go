// Package keeper runs brokers in a process of their own.
//
// The keeper is the current binary, started again with an environment variable
// that this package's init acts on. Its client talks to it over a pipe. When
// the pipe closes, for whatever reason, the keeper ends the nodes and removes
// their data; a shared broker stays until no process holds a ticket for it.
package keeper

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"time"

	"github.com/warren/warren/brokertest/internal/manage"
	"github.com/warren/warren/brokertest/internal/waitlist"
)

const (
	// DefaultVersion is installed when no version is asked for.
	DefaultVersion = "4.2.5"
	// Host is where every listener is bound.
	Host = "127.0.0.1"
	// User is the administrator's name, and its password.
	User = "guest"
	// CertUser is the common name of the client certificate, and a user.
	CertUser = "warren-client"

	// format versions the shared broker's state file and settings: processes
	// built with different formats take turns and do not share.
	format = 2
)

// Spec says what to run.
type Spec struct {
	Home         Home
	Version      string // empty: whatever is on PATH, else DefaultVersion
	Nodes        int
	Standalone   bool
	Plugins      []string
	Conf         []string
	Advertised   []int // stream port to advertise, per node; nil: the real ones
	GroupTimeout time.Duration
	Shared       bool
	Linger       time.Duration
}

// Kind is the kind of ticket that the spec needs.
func (s Spec) Kind() string {
	if !s.Shared {
		return waitlist.Private
	}
	return fmt.Sprintf("shared-%d-%s", format, s.Version)
}

// Set describes running nodes.
type Set struct {
	Kind    string `json:"kind"`
	Version string `json:"version"`
	Dir     string `json:"dir"`
	Nodes   []Node `json:"nodes"`
}

// Node is one node's name and ports.
type Node struct {
	Name       string `json:"name"`
	Stream     int    `json:"stream"`
	StreamTLS  int    `json:"stream_tls"`
	AMQP       int    `json:"amqp"`
	AMQPTLS    int    `json:"amqp_tls"`
	Management int    `json:"management"`
	Dist       int    `json:"dist"`
}

// Addr joins Host and a port.
func Addr(port int) string { return net.JoinHostPort(Host, strconv.Itoa(port)) }

// API is the node's management listener.
func (n Node) API() manage.API {
	return manage.API("http://" + User + ":" + User + "@" + Addr(n.Management))
}

// Home is the directory of locks and cached installations.
type Home string

// Queue is the queue of processes that use or wait for a broker.
func (h Home) Queue() waitlist.Queue { return waitlist.Queue(h.path("queue")) }

func (h Home) path(name string) string { return filepath.Join(string(h), name) }

// Running returns the shared broker of the given kind if it is up. It stays up
// for as long as the caller's admitted ticket lives.
func (h Home) Running(kind string) (Set, bool) {
	var set Set
	data, err := os.ReadFile(h.path(stateFile))
	if err != nil || json.Unmarshal(data, &set) != nil || set.Kind != kind || len(set.Nodes) == 0 {
		return Set{}, false
	}
	// A keeper that was killed leaves the file behind, but not the lock.
	if free, err := waitlist.TryLock(h.path(sharedLock)); err == nil {
		_ = os.Remove(h.path(stateFile))
		_ = free.Close()
		return Set{}, false
	}
	return set, true
}

const (
	// stateFile is named for the format, since a keeper of format 1 removes its own on any start.
	stateFile  = "shared-2.json"
	sharedLock = "shared.lock" // held by the keeper of the shared node
	runLock    = "run.lock"    // held by a keeper of private nodes, or one that is starting the shared node
)
