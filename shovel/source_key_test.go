package shovel_test

import (
	"testing"

	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/shovel"
	"github.com/warren/warren/superstream"
)

func TestSrcKeyGivesOtherClientsMessagesTheirKeys(t *testing.T) {
	r := shared(t)
	r.stream("s", 3)
	r.stream("wider", 5)
	r.produce("s", superstream.Message{Properties: &superstream.Properties{Headers: map[string]any{"account": "acme"}}})
	def := r.betweenStreams().with(keys{"src-key": "header:account"})
	r.run(def).ends()
	key, _ := r.stored("wider")[0].Key()
	is(t, "the key", key, "acme")

	_, err := shovel.ParseDefinition(def.with(keys{"src-key": "account"}).json())
	testutil.Fails(t, err, shovel.ErrConfig, "src-key", "header:NAME")
	_, err = shovel.ParseDefinition(r.queues(keys{"src-key": "header:account"}).json())
	testutil.Fails(t, err, shovel.ErrConfig, "dest-key")
}
