package programs

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/checkout"
)

func TestMain(m *testing.M) { testutil.Main(m) }

func TestExamplesRunOnTheFakeWithNothingInstalled(t *testing.T) {
	for name, want := range map[string]string{"quickstart": "-2: ", "filter": "map[region-7:1000]"} {
		dir, program := t.TempDir(), checkout.Build(t, "examples/"+name)
		cmd := exec.CommandContext(t.Context(), program)
		cmd.Env = []string{"PATH=" + dir, "HOME=" + dir, "TMPDIR=" + os.TempDir()}
		out, err := cmd.CombinedOutput()
		for _, text := range []string{want, "a fake cluster in memory", "micromamba"} {
			if err != nil || !strings.Contains(string(out), text) {
				t.Errorf("%s printed %q, without %q; its error is %v", name, out, text, err)
			}
		}
	}
}
