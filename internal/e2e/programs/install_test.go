package programs

import (
	"bytes"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"golang.org/x/mod/module"
	modzip "golang.org/x/mod/zip"

	"github.com/warren/warren/internal/buildinfo"
	"github.com/warren/warren/internal/testutil/checkout"
	"github.com/warren/warren/internal/testutil/streamtest"
)

// The module is fetched as users fetch it: as a zip from a proxy, and from git.
func TestInstallingOutsideTheCheckout(t *testing.T) {
	if testing.Short() {
		t.Skip("it builds the module twice, and needs a broker")
	}
	work, version := t.TempDir(), module.Version{Path: buildinfo.Module, Version: "v0.0.1"}
	source := filepath.Join(work, "source")
	for _, path := range checkout.Files(t, "") {
		if name, _ := filepath.Rel(checkout.Root, path); strings.HasSuffix(name, ".go") || slices.Contains([]string{"go.mod", "go.sum", "LICENSE"}, name) {
			checkout.Write(t, filepath.Join(source, name), checkout.Read(t, path))
		}
	}
	var archive bytes.Buffer
	if err := modzip.CreateFromDir(&archive, version, source); err != nil {
		t.Fatal(err)
	}
	at := filepath.Join(work, "proxy", version.Path, "@v")
	for name, text := range map[string]string{"list": "v0.0.1\n", "v0.0.1.zip": archive.String(), "v0.0.1.mod": checkout.Read(t, checkout.Root+"/go.mod"), "v0.0.1.info": `{"Version":"v0.0.1"}`} {
		checkout.Write(t, filepath.Join(at, name), text)
	}
	git := []string{"GIT_CONFIG_GLOBAL=" + filepath.Join(work, "gitconfig"), "GIT_ALLOW_PROTOCOL=file"}
	checkout.Write(t, filepath.Join(work, "gitconfig"), "[user]\nname = Warren\nemail = warren@example.invalid\n[url \"file://"+source+"\"]\ninsteadOf = https://"+version.Path+"\n")
	for _, args := range [][]string{{"init", "-q"}, {"add", "."}, {"commit", "-qm", "Release"}, {"tag", version.Version}} {
		checkout.Run(t, source, git, append([]string{"git"}, args...)...)
	}

	// Each way has a module cache of its own, so that the user's never holds this
	// made-up version. Other modules come from the user's, else as they usually do.
	usual := strings.Fields(checkout.Run(t, checkout.Root, nil, "go", "env", "GOMODCACHE", "GOPROXY"))
	others := "file://" + usual[0] + "/cache/download," + usual[1]
	program := checkout.GoBlock.FindStringSubmatch(checkout.Read(t, checkout.Root+"/README.md"))[1]
	ways := map[string][]string{
		"zip": {"GOPROXY=file://" + work + "/proxy," + others, "GONOPROXY=none"},
		"git": append(git, "GOPROXY="+others, "GONOPROXY="+version.Path),
	}
	for way, env := range ways {
		dir := filepath.Join(work, way)
		env = append(env, "GOMODCACHE="+dir+"/cache", "GOBIN="+dir, "GOFLAGS=-modcacherw -trimpath -ldflags=-w", "GOSUMDB=off", "GOWORK=off")
		checkout.Write(t, dir+"/app/main.go", program)
		checkout.Run(t, dir+"/app", env, "go", "mod", "init", "app")
		checkout.Run(t, dir+"/app", env, "go", "get", version.Path+"/consumer")
		checkout.Run(t, dir+"/app", env, "go", "mod", "tidy")
		var modules []string
		for line := range strings.Lines(checkout.Read(t, dir+"/app/go.sum")) {
			modules = append(modules, strings.Fields(line)[0])
		}
		if modules = slices.Compact(modules); len(modules) > 15 {
			t.Errorf("a user's go.sum has %d modules: %v", len(modules), modules)
		}
		t.Logf("a user's go.sum has %d modules", len(modules))
		checkout.Run(t, dir+"/app", env, "go", "build", "-o", dir+"/readme")
		checkout.Run(t, dir, env, "go", "install", version.Path+"/cmd/warren@latest")
	}
	for way := range ways {
		t.Run(way, func(t *testing.T) {
			dir := filepath.Join(work, way)
			url := []string{"WARREN_URL=" + streamtest.Shared(t).Broker.URL()}
			for range 2 { // The group's second run reads only what is new.
				if out := checkout.Run(t, dir, url, dir+"/readme"); strings.Count(out, "\n") != 3 {
					t.Errorf("the README's program printed %q", out)
				}
			}
			if out := checkout.Run(t, dir, url, dir+"/warren", "consume", "invoices", "--until-end"); strings.Count(out, "\n") != 6 {
				t.Errorf("warren consume printed %q", out)
			}
			if out := checkout.Run(t, dir, nil, dir+"/warren", "version"); !strings.Contains(out, version.Version) {
				t.Errorf("warren version printed %q", out)
			}
		})
	}
}
