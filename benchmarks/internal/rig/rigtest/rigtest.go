// Package rigtest runs the harness's commands in tests.
package rigtest

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

// Run executes a command, and returns what it printed.
func Run(t *testing.T, cmd *cobra.Command, args ...string) (string, error) {
	t.Helper()
	var out strings.Builder
	cmd.SetArgs(args)
	cmd.SetOut(&out)
	cmd.SetErr(t.Output())
	err := cmd.ExecuteContext(t.Context())
	return out.String(), err
}
