package cli

import (
	"strings"
	"testing"
	"time"

	"github.com/warren/warren/shovel"
)

func TestAShovelWithoutProgressIsNotHealthy(t *testing.T) {
	s := shovel.Status{Name: "slow", State: shovel.Running, Pending: 3, WaitingSince: time.Now()}
	if err := Ailment(s); err != nil {
		t.Errorf("a busy shovel: %v", err)
	}
	s.WaitingSince = s.WaitingSince.Add(-time.Minute)
	if err := Ailment(s); err == nil || !strings.Contains(err.Error(), "confirmed none for 1m0s") {
		t.Errorf("a stalled shovel: %v", err)
	}
}
