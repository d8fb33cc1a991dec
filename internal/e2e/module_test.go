package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"golang.org/x/mod/modfile"

	"github.com/warren/warren/internal/buildinfo"
	"github.com/warren/warren/internal/testutil/checkout"
)

func TestTheCoreLinksOnlyItsOwnFewModules(t *testing.T) {
	allowed := []string{buildinfo.Module, "github.com/klauspost/compress", "github.com/pierrec/lz4/v4", "github.com/spaolacci/murmur3", "golang.org/x/sync"}
	linked := strings.Fields(checkout.Run(t, checkout.Root, nil, "go", "list", "-deps", "-f", "{{with .Module}}{{.Path}}{{end}}",
		"./superstream", "./topology", "./partition", "./producer", "./consumer", "./sac", "./codec", "./fakecluster"))
	for _, path := range linked {
		if !slices.Contains(allowed, path) {
			t.Errorf("the core links %s", path)
		}
	}
	if mod, err := modfile.Parse("go.mod", []byte(checkout.Read(t, checkout.Root+"/go.mod")), nil); err != nil || len(mod.Replace) > 0 || len(linked) == 0 {
		t.Errorf("go.mod has a replace, or error %v; %d packages are listed", err, len(linked))
	}
}

func TestEveryPublicPackageHasAnExample(t *testing.T) {
	for line := range strings.Lines(checkout.Run(t, checkout.Root, nil, "go", "list", "-f", "{{if ne .Name \"main\"}}{{.Dir}}{{end}}", "./...")) {
		dir := strings.TrimSpace(line)
		tests, _ := filepath.Glob(dir + "/*_test.go")
		if dir != "" && !strings.Contains(filepath.ToSlash(dir), "/internal/") &&
			!slices.ContainsFunc(tests, func(path string) bool { return strings.Contains(checkout.Read(t, path), "\nfunc Example") }) {
			t.Errorf("%s has no example", dir)
		}
	}
}

// squeeze leaves only the words of code.
func squeeze(code string) string { return " " + strings.Join(strings.Fields(code), " ") + " " }

// A block of Go in the docs is a program, which is compiled here, or else a part
// of a file that the build compiles.
func TestTheDocsCodeCompiles(t *testing.T) {
	var compiled strings.Builder
	for _, path := range checkout.Files(t, ".go") {
		compiled.WriteString(squeeze(checkout.Read(t, path)))
	}
	blocks := 0
	for _, path := range checkout.Files(t, ".md") {
		for _, block := range checkout.GoBlock.FindAllStringSubmatch(checkout.Read(t, path), -1) {
			blocks++
			if strings.HasPrefix(block[1], "package ") {
				program := filepath.Join(t.TempDir(), "main.go")
				checkout.Write(t, program, block[1])
				checkout.Run(t, checkout.Root, nil, "go", "build", "-trimpath", "-o", os.DevNull, program)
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
	for _, path := range checkout.Files(t, ".md") {
		for _, m := range link.FindAllStringSubmatch(checkout.GoBlock.ReplaceAllString(checkout.Read(t, path), ""), -1) {
			target := path
			if m[1] != "" {
				target = filepath.Join(filepath.Dir(path), m[1])
			}
			_, err := os.Stat(target)
			if err != nil || m[2] != "" && !slices.ContainsFunc(heading.FindAllStringSubmatch(checkout.Read(t, target), -1), func(title []string) bool { return anchor(title) == m[2] }) {
				t.Errorf("%s links to %s%s, which does not exist", path, m[1], m[2])
			}
		}
	}
}
