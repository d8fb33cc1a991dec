package cli

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/warren/warren/internal/config"
	"github.com/warren/warren/internal/lines"
)

const (
	defaultStreamURL = "rabbitmq-stream://guest:guest@localhost:5552"
	defaultAMQPURL   = "amqp://guest:guest@localhost:5672/"

	maxConfigFile = 4 << 20
)

// settings are the global flags, as typed. Defaults and the environment are
// applied on use, so that --help never shows a password.
type settings struct {
	URLFlag, amqpURLFlag   string
	managementURLFlag      string
	contextFlag            string
	passwordFile           string
	tlsCA, tlsCert, tlsKey string
	logLevel, logFormat    string
	ExternalAuth           bool
	LoadBalancer           bool
	quiet                  bool

	context      savedContext // the one in use, if any
	contextNamed bool         // it was asked for, and is not just the current one
}

func (s *settings) bind(flags *pflag.FlagSet) {
	flags.StringVar(&s.URLFlag, "url", "", "stream nodes, as comma-separated `URLS` (WARREN_URL; default "+defaultStreamURL+")")
	flags.StringVar(&s.amqpURLFlag, "amqp-url", "", "AMQP 0-9-1 `URL` (WARREN_AMQP_URL; default "+defaultAMQPURL+")")
	flags.StringVar(&s.managementURLFlag, "management-url", "", "the management API's `URL`, such as http://guest:guest@localhost:15672, for listings (WARREN_MANAGEMENT_URL)")
	flags.StringVar(&s.contextFlag, "context", "", "take the connection settings from context `NAME` (WARREN_CONTEXT; default: the current one)")
	flags.StringVar(&s.passwordFile, "password-file", "", "`FILE` whose password replaces the URL's (WARREN_PASSWORD_FILE, or WARREN_PASSWORD itself)")
	flags.StringVar(&s.tlsCA, "tls-ca", "", "PEM `FILE` of the authorities to trust (WARREN_TLS_CA; default: the system's)")
	flags.StringVar(&s.tlsCert, "tls-cert", "", "PEM `FILE` of a client certificate (WARREN_TLS_CERT)")
	flags.StringVar(&s.tlsKey, "tls-key", "", "PEM `FILE` of its key (WARREN_TLS_KEY; default: the certificate's file)")
	flags.BoolVar(&s.ExternalAuth, "external-auth", false, "log in with the client certificate, not a password")
	flags.BoolVar(&s.LoadBalancer, "load-balancer", false, "--url is a load balancer, and the nodes cannot be dialled")
	flags.StringVar(&s.logLevel, "log-level", "", "`LEVEL`: debug, info, warn or error (WARREN_LOG_LEVEL; default warn)")
	flags.StringVar(&s.logFormat, "log-format", "", "`FORMAT`: text or json (WARREN_LOG_FORMAT; default text)")
	flags.BoolVarP(&s.quiet, "quiet", "q", false, "print no progress line and no summary")
}

func (a *App) logger() (*slog.Logger, error) {
	var level slog.Level
	text := cmp.Or(a.logLevel, a.Getenv("WARREN_LOG_LEVEL"), "warn")
	if level.UnmarshalText([]byte(text)) != nil {
		return nil, Usagef("--log-level is %q; use debug, info, warn or error", text)
	}
	options := &slog.HandlerOptions{Level: level}
	switch format := cmp.Or(a.logFormat, a.Getenv("WARREN_LOG_FORMAT"), "text"); format {
	case "text":
		return slog.New(slog.NewTextHandler(a.console, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(a.console, options)), nil
	default:
		return nil, Usagef("--log-format is %q; use text or json", format)
	}
}

// streamURLs returns the stream nodes' URLs, with the password applied.
func (a *App) streamURLs() ([]string, error) {
	return a.resolveURLs("--url (or WARREN_URL)", cmp.Or(a.URLFlag, a.variable("WARREN_URL"), defaultStreamURL),
		"rabbitmq-stream", "rabbitmq-stream+tls")
}

// amqpURLs returns the AMQP URLs, with the password applied. A config file's
// URL, if any, ranks below the flag and above the environment.
func (a *App) amqpURLs(configured string) ([]string, error) {
	return a.resolveURLs("--amqp-url (or WARREN_AMQP_URL)", cmp.Or(a.amqpURLFlag, configured, a.variable("WARREN_AMQP_URL"), defaultAMQPURL),
		"amqp", "amqps")
}

// AMQPURL returns the first of the AMQP URLs, with the password applied.
func (a *App) AMQPURL() (string, error) {
	urls, err := a.amqpURLs("")
	if err != nil {
		return "", err
	}
	return urls[0], nil
}

// urlStart finds the commas that separate URLs: a password may hold others.
var urlStart = regexp.MustCompile(`\s*,\s*([a-zA-Z][a-zA-Z0-9+-]*://)`)

func splitURLs(list string) []string {
	return strings.Split(urlStart.ReplaceAllString(strings.Trim(list, ", \t\r\n"), "\n$1"), "\n")
}

func (a *App) resolveURLs(setting, list string, schemes ...string) ([]string, error) {
	password, replace, err := a.passwordFor(list)
	if err != nil {
		return nil, err
	}
	urls := splitURLs(list)
	for i, text := range urls {
		// The parser's own errors quote the URL, password and all.
		u, err := url.Parse(text)
		if err == nil && strings.HasPrefix(u.Scheme, "amqp") && strings.HasPrefix(schemes[0], "rabbitmq") {
			return nil, Usagef("%s: URL %d is an AMQP URL; streams have their own scheme and port, as in %s://host:5552", setting, i+1, schemes[0])
		}
		if err != nil || !slices.Contains(schemes, u.Scheme) || u.Host == "" || strings.Contains(u.Host, ",") {
			return nil, Usagef("%s: URL %d must have the form %s://user@host:port/vhost, with any password after the user and its @ / ? # %% percent-encoded",
				setting, i+1, schemes[0])
		}
		if replace {
			u.User = url.UserPassword(cmp.Or(u.User.Username(), "guest"), password)
			urls[i] = u.String()
		}
	}
	return urls, nil
}

// passwordFor is Password for a list of URLs. A context's own password, in a file or in
// the URL, goes to its own URLs only, and there it ranks above the environment's.
func (a *App) passwordFor(list string) (password string, given bool, err error) {
	switch {
	case a.passwordFile != "" || !a.context.owns(list):
	case a.context.PasswordFile != "":
		return readPassword(a.context.PasswordFile)
	case urlPassword.MatchString(list):
		return "", false, nil
	}
	return a.Password()
}

// Password returns the one that a file or the environment gives in place of a URL's.
func (a *App) Password() (password string, given bool, err error) {
	file := cmp.Or(a.passwordFile, a.Getenv("WARREN_PASSWORD_FILE"))
	if file == "" {
		password = a.Getenv("WARREN_PASSWORD")
		return password, password != "", nil
	}
	return readPassword(file)
}

func readPassword(file string) (password string, given bool, err error) {
	text, err := ReadText(file)
	if err != nil {
		return "", false, Usagef("--password-file: %w", err)
	}
	// Spaces in the password's own line are part of it.
	filled := slices.DeleteFunc(strings.Split(string(text), "\n"), func(line string) bool { return strings.TrimSpace(line) == "" })
	if len(filled) != 1 {
		return "", false, Usagef("--password-file: %s must hold one line, the password", file)
	}
	return filled[0], true, nil
}

func (a *App) tlsFiles() (ca, cert, key string) {
	cert = cmp.Or(a.tlsCert, a.variable("WARREN_TLS_CERT"))
	return cmp.Or(a.tlsCA, a.variable("WARREN_TLS_CA")), cert, cmp.Or(a.tlsKey, a.variable("WARREN_TLS_KEY"), cert)
}

// TLSConfig returns the TLS settings, or nil if none was given.
func (a *App) TLSConfig() (*tls.Config, error) {
	ca, cert, key := a.tlsFiles()
	if ca == "" && key == "" {
		return nil, nil
	}
	secure := &tls.Config{MinVersion: tls.VersionTLS12}
	if ca != "" {
		pem, err := ReadText(ca)
		if err != nil {
			return nil, Usagef("--tls-ca: %w", err)
		}
		secure.RootCAs = x509.NewCertPool()
		if !secure.RootCAs.AppendCertsFromPEM(pem) {
			return nil, Usagef("--tls-ca: %s holds no PEM certificate", ca)
		}
	}
	if key == "" {
		return secure, nil
	}
	if cert == "" {
		return nil, Usagef("--tls-key needs --tls-cert")
	}
	certPEM, certErr := ReadText(cert)
	keyPEM, keyErr := ReadText(key)
	pair, err := tls.X509KeyPair(certPEM, keyPEM)
	if err = cmp.Or(certErr, keyErr, err); err != nil {
		return nil, Usagef("--tls-cert and --tls-key: %w", err)
	}
	secure.Certificates = []tls.Certificate{pair}
	return secure, nil
}

// ReadText reads a small text file, such as a config, as UTF-8 with LF ends.
func ReadText(path string) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := io.ReadAll(io.LimitReader(f, maxConfigFile+1))
	if err != nil {
		return nil, err
	}
	if len(data) > maxConfigFile {
		err = errors.New("larger than the limit of 4 MiB")
	} else {
		data, err = lines.Decode(data)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

var urlPassword = regexp.MustCompile(`(://[^\s:/@"]*:)[^\s"]*@`)

// HidePasswords covers errors that quote the command line, such as a URL given
// in the wrong place.
func HidePasswords(text string) string { return urlPassword.ReplaceAllString(text, "${1}xxxxx@") }

// ReadConfig parses a YAML or JSON file with its variables, and hands it to
// decode. Every failure is wrong usage, and names the file.
func (a *App) ReadConfig(path string, decode func(*config.Node) error) error {
	text, err := ReadText(path)
	if err != nil {
		return usageError{err}
	}
	root, err := config.Parse(text, a.Getenv)
	if err == nil {
		err = decode(root)
	}
	if err != nil {
		return Usagef("%s: %w", path, err)
	}
	return nil
}
