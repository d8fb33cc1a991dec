package docker_test

import (
	"strings"
	"testing"

	"github.com/warren/warren/brokertest"
)

func TestTheKeeperLooksForAnEngine(t *testing.T) {
	for _, name := range []string{"PATH", "HOME", "XDG_CACHE_HOME"} {
		t.Setenv(name, t.TempDir())
	}
	if _, err := brokertest.Start(t.Context(), brokertest.Config{}); err == nil || !strings.Contains(err.Error(), "no engine for Linux containers") {
		t.Errorf("got %v", err)
	}
}
