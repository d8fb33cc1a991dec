package state_test

import (
	"testing"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/pipeline"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

func TestADeletedGroupBuildsItsStateAfresh(t *testing.T) {
	t.Parallel()
	onFake(t, 2, func(e *env) {
		e.Declare("more", 2)
		_, cfg, count := counter()
		cfg.From.KeyFrom, cfg.With = "field:account", []pipeline.Source{{Stream: "more"}}
		for _, stream := range []string{"in", "more"} {
			p := e.Producer(producer.Config{Stream: stream, OmitKey: true})
			e.Must(p.SendWait(e.Ctx, superstream.Message{Key: "acme", Body: []byte(`{"account":"acme"}`)}))
		}
		e.Must(toEnd(e, cfg, count))
		testutil.Equal(e.T, stored(e), "count acme 2")

		client, err := admin.New(e.Cluster, admin.Config{})
		e.Must(err)
		e.Must(client.DeleteGroup(e.Ctx, "in", "g"))
		e.Must(client.DeleteGroup(e.Ctx, "more", "g"))
		e.Must(toEnd(e, cfg, count))
		testutil.Equal(e.T, outputs(e)["acme"], "1", "2", "1", "2")
		testutil.Equal(e.T, stored(e), "count acme 2")
	})
}
