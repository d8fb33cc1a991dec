package engine_test

import (
	"testing"

	"github.com/warren/warren/internal/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m) }
