package conn

import "testing"

func TestOpenWindow(t *testing.T) {
	for _, c := range []struct {
		name                  string
		inFlight, unconfirmed int64
		publishers            int
		want                  int64
	}{
		{"idle", 0, 0, 3, maxWindow},
		{"idle among many", 0, 0, 100, sharedWindow / 100},
		{"half used", maxWindow / 2, maxWindow / 2, 3, maxWindow / 2},
		{"nearly used up", maxWindow - 100, maxWindow - 100, 3, 0},
		{"idle beside nearly stalled ones", 0, sharedWindow - 100, 5, 100},
		{"idle beside stalled ones", 0, sharedWindow, 5, MinWindow},
		{"busy beside stalled ones", 10, sharedWindow, 5, MinWindow - 10},
	} {
		if got := openWindow(c.inFlight, c.unconfirmed, c.publishers); got != c.want {
			t.Errorf("%s: %d, want %d", c.name, got, c.want)
		}
	}
}
