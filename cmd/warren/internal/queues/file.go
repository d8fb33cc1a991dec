package queues

import (
	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/internal/config"
)

// queueFile is the config file of warren queue. One file can serve both commands.
type queueFile struct {
	cli.ConnectionKeys
	ingestKeys
	Publish publishKeys `json:"publish"`
}

// fromFormat1 migrates a file in format 1, which had second names for some keys and one
// value. It leaves a later file as it is, so a file need not say which format it has.
var fromFormat1 = []config.Change{
	{Path: "uri", To: "url"},
	{Path: "vhost", To: "virtual_host"},
	{Path: "username", To: "user"},
	{Path: "sink.uri", To: "url"},
	{Path: "sink.stream", To: "super_stream"},
	{Path: "sources.prefetch_count", To: "prefetch"},
	{Path: "sources.on_bad_message", Value: "drop", To: "skip"},
	{Path: "sources.declare.exchange", To: "exchanges"},
	{Path: "sources.declare.binding", To: "bindings"},
	{Path: "sources.declare.bindings.key", To: "keys"},
	{Path: "sources.declare.queue.max_length_bytes", To: "max_bytes"},
	{Path: "publish.declare.exchange", To: "exchanges"},
	{Path: "publish.declare.binding", To: "bindings"},
	{Path: "publish.declare.bindings.key", To: "keys"},
	{Path: "publish.declare.queue.max_length_bytes", To: "max_bytes"},
}

func (f *queueFile) decode(n *config.Node) error {
	n.Migrate(fromFormat1)
	return n.Decode(f)
}
