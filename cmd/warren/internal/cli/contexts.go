package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"github.com/warren/warren/internal/atomicfile"
	"github.com/warren/warren/internal/config"
)

// savedContext is a named set of connection settings.
type savedContext struct {
	Name          string `json:"name"`
	URL           string `json:"url,omitempty"`
	AMQPURL       string `json:"amqp_url,omitempty"`
	ManagementURL string `json:"management_url,omitempty"`
	PasswordFile  string `json:"password_file,omitempty"`
	TLSCA         string `json:"tls_ca,omitempty"`
	TLSCert       string `json:"tls_cert,omitempty"`
	TLSKey        string `json:"tls_key,omitempty"`
	ExternalAuth  bool   `json:"external_auth,omitempty"`
	LoadBalancer  bool   `json:"load_balancer,omitempty"`
}

// variables are the context's settings under the names of their environment variables.
func (c savedContext) variables() map[string]string {
	return map[string]string{
		"WARREN_URL": c.URL, "WARREN_AMQP_URL": c.AMQPURL, "WARREN_MANAGEMENT_URL": c.ManagementURL,
		"WARREN_TLS_CA": c.TLSCA, "WARREN_TLS_CERT": c.TLSCert, "WARREN_TLS_KEY": c.TLSKey,
	}
}

// owns reports whether a list of URLs is one of the context's.
func (c savedContext) owns(list string) bool {
	return list != "" && slices.Contains([]string{c.URL, c.AMQPURL, c.ManagementURL}, list)
}

// contextsFile is the file that holds the contexts.
type contextsFile struct {
	Current  string         `json:"current,omitempty"`
	Contexts []savedContext `json:"contexts"`
}

var contextName = regexp.MustCompile(`^[\pL\pN][\pL\pM\pN._@-]{0,99}$`)

const contextNameRule = "up to 100 letters, digits and any of . _ @ -, with a letter or digit first"

func parseContexts(text []byte) (file contextsFile, err error) {
	if strings.TrimSpace(string(text)) == "" {
		return file, nil
	}
	root, err := config.Parse(text, nil)
	if err == nil {
		err = root.Decode(&file)
	}
	if err != nil {
		return file, err
	}
	for i, c := range file.Contexts {
		switch {
		case !contextName.MatchString(c.Name):
			return file, fmt.Errorf("context %d needs a name of %s", i+1, contextNameRule)
		case file.index(c.Name) < i:
			return file, fmt.Errorf("two contexts are named %q: keep one of them", c.Name)
		}
	}
	return file, nil
}

func (f *contextsFile) index(name string) int {
	return slices.IndexFunc(f.Contexts, func(c savedContext) bool { return c.Name == name })
}

func (f *contextsFile) find(name string) (int, error) {
	i := f.index(name)
	if i < 0 {
		return i, fmt.Errorf("there is no context %q: warren context list shows those that exist", name)
	}
	return i, nil
}

func (a *App) contextsPath() (string, error) {
	if path := a.Getenv("WARREN_CONTEXTS_FILE"); path != "" {
		return path, nil
	}
	dir, err := os.UserConfigDir()
	if err != nil {
		return "", Usagef("there is no place for the contexts (%w): set WARREN_CONTEXTS_FILE", err)
	}
	return filepath.Join(dir, "warren", "contexts.json"), nil
}

// readContexts gives no contexts if there is no file, or no place for one.
func (a *App) readContexts() (file contextsFile, err error) {
	path, err := a.contextsPath()
	if err != nil {
		return file, nil
	}
	info, err := os.Stat(path)
	if err != nil { // Also a home that is not the user's to look into, as in many containers.
		a.Log.Debug("no contexts are read", "error", err)
		return file, nil
	}
	if info.Mode().Perm()&0o077 != 0 && runtime.GOOS != "windows" {
		a.Log.Warn("other users can read the contexts and their passwords: use chmod 600", "file", path)
	}
	text, err := ReadText(path)
	if err != nil {
		return file, Usage(err)
	}
	file, err = parseContexts(text)
	if err != nil {
		return file, Usagef("%s: %w", path, err)
	}
	return file, nil
}

// changeContexts rewrites the file, which only its owner can then read.
func (a *App) changeContexts(change func(*contextsFile) error) error {
	path, err := a.contextsPath()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		return err
	}
	unlock, err := atomicfile.Lock(path)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	defer unlock()
	file, err := a.readContexts()
	if err != nil {
		return err
	}
	if err := change(&file); err != nil {
		return err
	}
	text, err := json.MarshalIndent(file, "", "  ")
	if err != nil {
		return err
	}
	return atomicfile.Write(path, append(text, '\n'))
}

// loadContext picks the context. A URL that is given without one may name another
// cluster, so it turns the current context off, and no setting of that comes with it.
func (a *App) loadContext() error {
	name := cmp.Or(a.contextFlag, a.Getenv("WARREN_CONTEXT"))
	a.contextNamed = name != ""
	if !a.contextNamed && cmp.Or(a.URLFlag, a.amqpURLFlag, a.Getenv("WARREN_URL"), a.Getenv("WARREN_AMQP_URL")) != "" {
		return nil
	}
	file, err := a.readContexts()
	name = cmp.Or(name, file.Current)
	if err != nil || name == "" {
		return err
	}
	i, err := file.find(name)
	if err != nil {
		return Usage(err)
	}
	a.context = file.Contexts[i]
	a.ExternalAuth = a.ExternalAuth || a.context.ExternalAuth
	a.LoadBalancer = a.LoadBalancer || a.context.LoadBalancer
	return nil
}

// variable is a connection setting from the environment or else the context. A context
// that was asked for by name takes the environment's place.
func (a *App) variable(name string) string {
	saved := a.context.variables()[name]
	if a.contextNamed {
		return saved
	}
	return cmp.Or(a.Getenv(name), saved)
}
