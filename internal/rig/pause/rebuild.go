package pause

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"
)

const rebuiltEnv = "WARREN_PAUSE_REBUILT"

// Main is the first thing for TestMain to call. It builds the test again, with the timers of
// some packages and of all that they import from this module set through this package. It
// runs that and exits, and returns only in that second process.
func Main(packages ...string) {
	if os.Getenv(rebuiltEnv) != "" {
		return
	}
	if err := runRebuilt(packages); err != nil {
		fmt.Fprintln(os.Stderr, "the test with timers that can be paused:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Racing reports whether this program has the race detector.
func Racing() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func command(name string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(context.Background(), name, args...)
	cmd.Env, cmd.Stderr = append(os.Environ(), rebuiltEnv+"=1"), os.Stderr
	return cmd
}

func runRebuilt(packages []string) error {
	dir, err := os.MkdirTemp("", "warren-pause-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	overlay, binary := filepath.Join(dir, "overlay.json"), filepath.Join(dir, "test.exe")
	if err := writeOverlay(overlay, packages); err != nil {
		return err
	}
	if err := command("go", "test", "-c", "-vet=off", fmt.Sprint("-race=", Racing()), "-overlay", overlay, "-o", binary).Run(); err != nil {
		return err
	}
	test := command(binary, slices.DeleteFunc(os.Args[1:], func(arg string) bool {
		return strings.HasPrefix(arg, "-test.coverprofile") || strings.HasPrefix(arg, "-test.gocoverdir") // It has no counters.
	})...)
	test.Stdout = os.Stdout
	return test.Run()
}

// writeOverlay writes the go command's list of replaced files, and those files beside it.
func writeOverlay(path string, packages []string) error {
	const files = `{{if and .Module .Module.Main}}{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`
	list, err := command("go", append([]string{"list", "-deps", "-f", files}, packages...)...).Output()
	if err != nil {
		return err
	}
	replace := map[string]string{}
	for name := range strings.FieldsFuncSeq(string(list), func(r rune) bool { return r == '\n' }) {
		source, err := os.ReadFile(name)
		if err != nil {
			return err
		}
		replace[name] = fmt.Sprint(path, len(replace), ".go")
		source, err = rewrite(source)
		if err = errors.Join(err, os.WriteFile(replace[name], source, 0o600)); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	overlay, err := json.Marshal(map[string]any{"Replace": replace})
	return errors.Join(err, os.WriteFile(path, overlay, 0o600))
}

// wrappers has, for each function that sets a timer or a callback, what to pass its arguments through.
var wrappers = map[string][]string{
	"time.After": {"Postpone"}, "time.NewTimer": {"Postpone"}, "time.Sleep": {"Postpone"},
	"time.AfterFunc": {"Postpone", "Inherit"}, "context.AfterFunc": {"", "Inherit"},
	"context.WithTimeout": {"", "Postpone"}, "context.WithTimeoutCause": {"", "Postpone"},
	"context.WithDeadline": {"", "Postpone"}, "context.WithDeadlineCause": {"", "Postpone"},
}

// rewrite has a file set its timers through this package. Every line keeps its number.
func rewrite(source []byte) ([]byte, error) {
	file, err := parser.ParseFile(token.NewFileSet(), "", source, parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	type edit struct {
		from, to token.Pos
		text     string
	}
	var edits []edit
	insert := func(at token.Pos, text string) { edits = append(edits, edit{at, at, text}) }
	for node := range ast.Preorder(file) {
		call, ok := node.(*ast.CallExpr)
		if !ok {
			continue
		}
		name := types.ExprString(call.Fun)
		through := wrappers[name]
		switch {
		case name == "time.NewTicker" || name == "time.Tick":
			edits = append(edits, edit{call.Pos(), call.Pos() + token.Pos(len("time")), "_pause"})
			insert(file.FileEnd, "\nvar _ time.Duration\n")
		case strings.HasSuffix(name, ".Reset") && len(call.Args) == 1:
			through = []string{"Postpone"}
		}
		for i, wrapper := range through {
			// Neither nil nor 0 has a type to give the wrapper.
			if arg := call.Args[i]; wrapper != "" && !slices.Contains([]string{"nil", "0"}, types.ExprString(arg)) {
				insert(arg.Pos(), "_pause."+wrapper+"(")
				insert(arg.End(), ")")
			}
		}
	}
	if len(edits) > 0 {
		insert(file.Name.End(), fmt.Sprintf("; import _pause %q", reflect.TypeFor[Span]().PkgPath()))
	}
	slices.SortStableFunc(edits, func(a, b edit) int { return cmp.Compare(b.from, a.from) })
	for _, e := range edits {
		source = slices.Replace(source, int(e.from-file.FileStart), int(e.to-file.FileStart), []byte(e.text)...)
	}
	return source, nil
}
