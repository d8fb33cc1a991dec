package sim_test

import (
	"testing"

	"github.com/warren/warren/internal/rig/workload"
)

func TestDelayedRetries(t *testing.T) { sweep(t, workload.Spec{Name: "delayed"}) }
