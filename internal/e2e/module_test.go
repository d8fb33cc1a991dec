package e2e

import (
	"bytes"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/mod/modfile"
	"golang.org/x/mod/module"
	modzip "golang.org/x/mod/zip"

	"github.com/warren/warren/internal/buildinfo"
	"github.com/warren/warren/internal/testutil/streamtest"
)

const root = "../.."

// run returns a command's standard output, and fails the test if it fails.
func run(t *testing.T, dir string, env []string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), args[0], args[1:]...)
	var stderr bytes.Buffer
	cmd.Dir, cmd.Stderr = dir, &stderr
	cmd.Env = append(cmd.Environ(), env...)
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%q: %v\n%s%s", args, err, out, &stderr)
	}
	return string(out)
}

// command builds the warren command, and returns its path.
func command(t *testing.T) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), "warren.exe")
	run(t, root, nil, "go", "build", "-o", program, "./cmd/warren")
	return program
}

// example builds one, and returns its path.
func example(t *testing.T, name string) string {
	t.Helper()
	if testing.Short() {
		t.Skip("the examples need a broker")
	}
	program := filepath.Join(t.TempDir(), name)
	run(t, root, nil, "go", "build", "-o", program, "./examples/"+name)
	return program
}

func read(t *testing.T, path string) string {
	t.Helper()
	b, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(b)
}

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

// files lists the project's files whose names end in suffix.
func files(t *testing.T, suffix string) (paths []string) {
	t.Helper()
	err := filepath.WalkDir(root, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() && d.Name() == ".git" {
			return filepath.SkipDir
		}
		if err == nil && d.Type().IsRegular() && strings.HasSuffix(path, suffix) {
			paths = append(paths, path)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return paths
}

func TestTheCoreLinksOnlyItsOwnFewModules(t *testing.T) {
	allowed := []string{buildinfo.Module, "github.com/klauspost/compress", "github.com/pierrec/lz4/v4", "github.com/spaolacci/murmur3", "golang.org/x/sync"}
	linked := strings.Fields(run(t, root, nil, "go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}",
		"./superstream", "./topology", "./partition", "./producer", "./consumer", "./sac", "./codec", "./fakecluster"))
	for _, path := range linked {
		if !slices.Contains(allowed, path) {
			t.Errorf("the core links %s", path)
		}
	}
	if mod, err := modfile.Parse("go.mod", []byte(read(t, root+"/go.mod")), nil); err != nil || len(mod.Replace) > 0 || len(linked) == 0 {
		t.Errorf("go.mod has a replace, or error %v; %d packages are listed", err, len(linked))
	}
}

func TestEveryPublicPackageHasAnExample(t *testing.T) {
	for line := range strings.Lines(run(t, root, nil, "go", "list", "-f", "{{if ne .Name \"main\"}}{{.Dir}}{{end}}", "./...")) {
		dir := strings.TrimSpace(line)
		tests, _ := filepath.Glob(dir + "/*_test.go")
		if dir != "" && !strings.Contains(filepath.ToSlash(dir), "/internal/") &&
			!slices.ContainsFunc(tests, func(path string) bool { return strings.Contains(read(t, path), "\nfunc Example") }) {
			t.Errorf("%s has no example", dir)
		}
	}
}

var goBlock = regexp.MustCompile("(?s)```go\n(.*?)```")

// squeeze leaves only the words of code.
func squeeze(code string) string { return " " + strings.Join(strings.Fields(code), " ") + " " }

// A block of Go in the docs is a program, which is compiled here, or else a part
// of a file that the build compiles.
func TestTheDocsCodeCompiles(t *testing.T) {
	var compiled strings.Builder
	for _, path := range files(t, ".go") {
		compiled.WriteString(squeeze(read(t, path)))
	}
	blocks := 0
	for _, path := range files(t, ".md") {
		for _, block := range goBlock.FindAllStringSubmatch(read(t, path), -1) {
			blocks++
			if strings.HasPrefix(block[1], "package ") {
				program := filepath.Join(t.TempDir(), "main.go")
				write(t, program, block[1])
				run(t, root, nil, "go", "vet", program)
			} else if !strings.Contains(compiled.String(), squeeze(block[1])) {
				t.Errorf("%s has code that is in no compiled file:\n%s", path, block[1])
			}
		}
	}
	if blocks == 0 {
		t.Error("no code was found")
	}
}

func TestTheDocsLinksLeadSomewhere(t *testing.T) {
	link, heading := regexp.MustCompile(`\]\(([^):#]*)(#[^)]*)?\)`), regexp.MustCompile(`(?m)^#+ (.*)`)
	anchor := func(title []string) string {
		return "#" + strings.ReplaceAll(regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(title[1]), ""), " ", "-")
	}
	for _, path := range files(t, ".md") {
		for _, m := range link.FindAllStringSubmatch(goBlock.ReplaceAllString(read(t, path), ""), -1) {
			target := path
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(path), m[1])
			}
			_, err := os.Stat(target)
			if err != nil || m[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(read(t, target), -1), func(title []string) bool { return anchor(title) == m[2] }) {
				t.Errorf("%s links to %s%s, which does not exist", path, m[1], m[2])
			}
		}
	}
}

// The module is fetched as users fetch it: as a zip from a proxy, and from git.
func TestInstallingOutsideTheCheckout(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds the module twice, and needs a broker")
	}
	work, version := t.TempDir(), module.Version{Path: buildinfo.Module, Version: "v0.0.1"}
	source := filepath.Join(work, "source")
	for _, path := range files(t, "") {
		if name, _ := filepath.Rel(root, path); strings.HasSuffix(name, ".go") || slices.Contains([]string{"go.mod", "go.sum", "LICENSE"}, name) {
			write(t, filepath.Join(source, name), read(t, path))
		}
	}
	var archive bytes.Buffer
	if err := modzip.CreateFromDir(&archive, version, source); err != nil {
		t.Fatal(err)
	}
	at := filepath.Join(work, "proxy", version.Path, "@v")
	for name, text := range map[string]string{"list": "v0.0.1\n", "v0.0.1.zip": archive.String(), "v0.0.1.mod": read(t, root+"/go.mod"), "v0.0.1.info": `{"Version":"v0.0.1"}`} {
		write(t, filepath.Join(at, name), text)
	}
	git := []string{"GIT_CONFIG_GLOBAL=" + filepath.Join(work, "gitconfig"), "GIT_ALLOW_PROTOCOL=file"}
	write(t, filepath.Join(work, "gitconfig"), "[user]\nname = Warren\nemail = warren@example.invalid\n[url \"file://"+source+"\"]\ninsteadOf = https://"+version.Path+"\n")
	for _, args := range [][]string{{"init", "-q"}, {"add", "."}, {"commit", "-qm", "Release"}, {"tag", version.Version}} {
		run(t, source, git, append([]string{"git"}, args...)...)
	}

	// Each way has a module cache of its own, so that the user's never holds this
	// made-up version. Other modules come from the user's, else as they usually do.
	usual := strings.Fields(run(t, root, nil, "go", "env", "GOMODCACHE", "GOPROXY"))
	others := "file://" + usual[0] + "/cache/download," + usual[1]
	program := goBlock.FindStringSubmatch(read(t, root+"/README.md"))[1]
	for way, env := range map[string][]string{
		"zip": {"GOPROXY=file://" + work + "/proxy," + others, "GONOPROXY=none"},
		"git": append(git, "GOPROXY="+others, "GONOPROXY="+version.Path),
	} {
		dir := filepath.Join(work, way)
		env = append(env, "GOMODCACHE="+dir+"/cache", "GOBIN="+dir, "GOFLAGS=-modcacherw -trimpath", "GOSUMDB=off", "GOWORK=off")
		write(t, dir+"/app/main.go", program)
		run(t, dir+"/app", env, "go", "mod", "init", "app")
		run(t, dir+"/app", env, "go", "get", version.Path+"/consumer")
		run(t, dir+"/app", env, "go", "mod", "tidy")
		var modules []string
		for line := range strings.Lines(read(t, dir+"/app/go.sum")) {
			modules = append(modules, strings.Fields(line)[0])
		}
		if modules = slices.Compact(modules); len(modules) > 15 {
			t.Errorf("a user's go.sum has %d modules: %v", len(modules), modules)
		}
		t.Logf("a user's go.sum has %d modules", len(modules))
		run(t, dir+"/app", env, "go", "build", "-o", dir+"/readme")
		run(t, dir, env, "go", "install", version.Path+"/cmd/warren@latest")
		t.Run(way, func(t *testing.T) {
			url := []string{"WARREN_URL=" + streamtest.Shared(t).Broker.URL()}
			for range 2 { // The group's second run reads only what is new.
				if out := run(t, dir, url, dir+"/readme"); strings.Count(out, "\n") != 3 {
					t.Errorf("the README's program printed %q", out)
				}
			}
			if out := run(t, dir, url, dir+"/warren", "consume", "invoices", "--until-end"); strings.Count(out, "\n") != 6 {
				t.Errorf("warren consume printed %q", out)
			}
			if out := run(t, dir, nil, dir+"/warren", "version"); !strings.Contains(out, version.Version) {
				t.Errorf("warren version printed %q", out)
			}
		})
	}
}
