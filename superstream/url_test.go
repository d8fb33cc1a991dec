package superstream_test

import (
	"strings"
	"testing"

	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/superstream"
)

func TestAQueryIsToldFromAnUnescapedPassword(t *testing.T) {
	for url, want := range map[string]string{
		"rabbitmq-stream://me:s3cret@127.0.0.1:0/%2f?heartbeat=5": "has a query",
		"rabbitmq-stream://me:1?s3cret@127.0.0.1:0":               "percent-encode",
	} {
		_, err := superstream.Connect(t.Context(), superstream.Config{URLs: []string{url}})
		streamtest.Fails(t, err, superstream.ErrConfig, want)
		if strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%v shows the password", err)
		}
	}
}
