package e2e

import (
	"flag"
	"fmt"
	"go/importer"
	"go/token"
	"go/types"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/warren/warren/internal/buildinfo"
)

const releaseData = "testdata/release/"

var release = flag.String("release", "", "write the listings in "+releaseData+" from the release that is checked out in this `directory`")

// holds fails if a line of the release's listing is missing from the present one.
func holds(t *testing.T, file string, list func(dir string) []string) {
	if *release != "" {
		write(t, releaseData+file, strings.Join(slices.Compact(slices.Sorted(slices.Values(list(*release)))), "\n")+"\n")
	}
	present, released := list(root), strings.Split(strings.TrimSpace(read(t, releaseData+file)), "\n")
	for _, line := range released {
		if !slices.Contains(present, line) {
			t.Errorf("removed or changed since the release: %s", line)
		}
	}
	if len(released) < 100 {
		t.Errorf("%s has only %d lines", file, len(released))
	}
}

func TestTheReleasedAPIRemains(t *testing.T) {
	holds(t, "api.txt", func(dir string) (lines []string) {
		exports := map[string]string{}
		var public []string
		for line := range strings.Lines(run(t, dir, nil, "go", "list", "-export", "-deps", "-f", "{{.Name}} {{.ImportPath}} {{.Export}}", "./...")) {
			parts := strings.SplitN(strings.TrimSuffix(line, "\n"), " ", 3)
			exports[parts[1]] = parts[2]
			if parts[0] != "main" && strings.HasPrefix(parts[1], buildinfo.Module) && !strings.Contains(parts[1], "/internal/") {
				public = append(public, parts[1])
			}
		}
		packages := importer.ForCompiler(token.NewFileSet(), "gc", func(path string) (io.ReadCloser, error) { return os.Open(exports[path]) })
		for _, path := range public {
			pkg, err := packages.Import(path)
			if err != nil {
				t.Fatal(err)
			}
			for _, name := range pkg.Scope().Names() {
				if token.IsExported(name) {
					for _, fact := range describe(pkg.Scope().Lookup(name)) {
						lines = append(lines, strings.TrimPrefix(path, buildinfo.Module+"/")+"."+name+fact)
					}
				}
			}
		}
		return lines
	})
}

// parameterName matches the names in a signature, which callers do not depend on.
var parameterName = regexp.MustCompile(`(\(|, )(?:chan\b|\w+ )`)

func typeText(typ types.Type) string {
	text := types.TypeString(typ, func(p *types.Package) string {
		if strings.Contains(p.Path(), "/internal/") { // What is internal may move.
			return "internal"
		}
		return strings.TrimPrefix(p.Path(), buildinfo.Module+"/")
	})
	text = parameterName.ReplaceAllStringFunc(text, func(match string) string {
		if strings.HasSuffix(match, "chan") {
			return match
		}
		return parameterName.FindStringSubmatch(match)[1]
	})
	return regexp.MustCompile(`\) \(([^(), ]+)\)`).ReplaceAllString(text, ") $1")
}

// describe lists what a program can rely on in an object, one fact at a time.
func describe(object types.Object) (facts []string) {
	switch o := object.(type) {
	case *types.Const:
		return []string{fmt.Sprintf(" const %s = %s", typeText(o.Type()), o.Val().ExactString())}
	case *types.Var:
		return []string{" var " + typeText(o.Type())}
	case *types.Func:
		return []string{" " + typeText(o.Type())}
	}
	typ := object.Type()
	if fields, ok := typ.Underlying().(*types.Struct); ok {
		facts = append(facts, " struct")
		for i := range fields.NumFields() {
			if f := fields.Field(i); f.Exported() {
				facts = append(facts, strings.TrimSpace(fmt.Sprintf(".%s field %s %s", f.Name(), typeText(f.Type()), fields.Tag(i))))
			}
		}
	} else {
		facts = append(facts, " type "+typeText(typ.Underlying())) // An interface cannot gain a method either.
	}
	for receiver, of := range map[string]types.Type{"value": typ, "pointer": types.NewPointer(typ)} {
		for method := range types.NewMethodSet(of).Methods() {
			if method.Obj().Exported() {
				facts = append(facts, fmt.Sprintf(".%s %s method %s", method.Obj().Name(), receiver, typeText(method.Type())))
			}
		}
	}
	return facts
}

// command builds the warren command in a checkout, and returns its path.
func command(t *testing.T, dir string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "warren.exe")
	run(t, dir, nil, "go", "build", "-o", program, "./cmd/warren")
	return program
}

func TestTheReleasedFlagsRemain(t *testing.T) {
	var (
		commands = regexp.MustCompile(`(?s)Available Commands:\n(.*?)\n\n`)
		option   = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)( \S+)?  .*?(?:\(default (.*)\))?$`)
	)
	holds(t, "flags.txt", func(dir string) (lines []string) {
		program := command(t, dir)
		var shared string
		for paths := []string{"warren"}; len(paths) > 0; paths = paths[1:] {
			help := run(t, dir, nil, slices.Concat([]string{program}, strings.Fields(paths[0])[1:], []string{"--help"})...)
			lines = append(lines, paths[0])
			if paths[0] == "warren" {
				shared = help
			}
			options := help
			if strings.Contains(help, `Run "warren --help"`) { // It takes the flags that are listed there.
				options += shared
			}
			for _, m := range option.FindAllStringSubmatch(options, -1) {
				name := paths[0] + " " + m[2]
				lines = append(lines, name+map[bool]string{true: " VALUE"}[m[3] != ""])
				if m[1] != "" {
					lines = append(lines, name+" is also "+m[1])
				}
				if m[4] != "" {
					lines = append(lines, name+" defaults to "+m[4])
				}
			}
			if m := commands.FindStringSubmatch(help); m != nil {
				for line := range strings.Lines(m[1]) {
					paths = append(paths, paths[0]+" "+strings.Fields(line)[0])
				}
			}
		}
		return lines
	})
}
