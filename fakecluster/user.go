package fakecluster

import (
	"crypto/rand"
	"regexp"

	"github.com/warren/warren/fakecluster/internal/broker"
	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/superstream"
)

// Permissions are regular expressions for the names of streams and super streams, as in
// rabbitmqctl set_permissions. An empty one allows nothing.
type Permissions struct {
	Configure, Write, Read string
}

// AddUser is [Cluster.ClientConfig] for a new user who has only these permissions. They are checked
// as in the source of RabbitMQ 4.3.5, which also guards listing partitions, routing and metadata.
func (c *Cluster) AddUser(p Permissions) (superstream.Config, error) {
	var patterns [3]*regexp.Regexp
	for i, text := range []string{p.Configure, p.Write, p.Read} {
		if text == "" {
			continue
		}
		var err error
		if patterns[i], err = regexp.Compile(text); err != nil {
			return superstream.Config{}, errs.Invalid("fakecluster.Permissions: %w", err)
		}
	}
	cfg := c.ClientConfig()
	cfg.Username = "user-" + rand.Text()
	c.broker.AddUser(cfg.Username, broker.Account{Configure: patterns[0], Write: patterns[1], Read: patterns[2]})
	return cfg, nil
}
