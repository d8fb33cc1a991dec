package cli

import (
	"cmp"
	"context"
	"log/slog"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/admin"
	"github.com/warren/warren/superstream"
)

// completionTimeout is how long a shell waits for names.
const completionTimeout = 3 * time.Second

// managementURL returns it with the password applied, or "" if there is none.
func (a *App) managementURL() (string, error) {
	text := cmp.Or(a.managementURLFlag, a.variable("WARREN_MANAGEMENT_URL"))
	if text == "" {
		return "", nil
	}
	urls, err := a.resolveURLs("--management-url (or WARREN_MANAGEMENT_URL)", text, "http", "https")
	switch {
	case err != nil:
		return "", err
	case len(urls) > 1:
		return "", Usagef("--management-url (or WARREN_MANAGEMENT_URL) takes one URL")
	}
	return urls[0], nil
}

// HasManagement reports whether a management URL is given.
func (a *App) HasManagement() bool {
	return cmp.Or(a.managementURLFlag, a.variable("WARREN_MANAGEMENT_URL")) != ""
}

// NeedManagement fails without a management URL. The purpose completes "needed to".
func (a *App) NeedManagement(purpose string) error {
	if a.HasManagement() {
		return nil
	}
	return Usagef("the management API is needed to %s: give --management-url (or WARREN_MANAGEMENT_URL), such as http://USER@localhost:15672 with the password after the user", purpose)
}

// WithAdmin is WithCluster with a client too, which has the management URL if one is given.
func (a *App) WithAdmin(ctx context.Context, f func(*superstream.Cluster, *admin.Client) error) error {
	url, urlErr := a.managementURL()
	secure, tlsErr := a.TLSConfig()
	if err := cmp.Or(urlErr, tlsErr); err != nil {
		return err
	}
	return a.WithCluster(ctx, func(cluster *superstream.Cluster) error {
		client, err := admin.New(cluster, admin.Config{ManagementURL: url, TLS: secure})
		if err != nil {
			return err
		}
		defer client.Close()
		return f(cluster, client)
	})
}

// Complete returns a completion that asks the management API, and offers nothing without it.
func (a *App) Complete(list func(ctx context.Context, client *admin.Client, args []string) ([]string, error)) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
		a.Log = slog.New(slog.DiscardHandler)
		if a.loadContext() != nil || !a.HasManagement() {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		ctx, cancel := context.WithTimeout(cmd.Context(), completionTimeout)
		defer cancel()
		_ = a.WithAdmin(ctx, func(_ *superstream.Cluster, client *admin.Client) error { // A completion has nowhere to report a failure.
			all, err := list(ctx, client, args)
			for _, name := range all {
				// The shell would act on a control character, and bash expands the words that it is offered.
				if strings.HasPrefix(name, typed) && Safe(name) == name && !strings.ContainsAny(name, "$`") {
					names = append(names, name)
				}
			}
			return err
		})
		return names, cobra.ShellCompDirectiveNoFileComp
	}
}

// Elsewhere returns the program with the connection settings of a second cluster: a
// context's, or a URL, or both. No password of the first cluster goes with them.
func (a *App) Elsewhere(context, urls, passwordFile string) (*App, error) {
	other := &App{console: a.console, Log: a.Log, Getenv: func(name string) string {
		return map[string]string{"WARREN_CONTEXTS_FILE": a.Getenv(name)}[name]
	}}
	other.Telemetry, other.contextFlag, other.URLFlag, other.passwordFile = a.Telemetry, context, urls, passwordFile
	if context == "" && strings.HasPrefix(strings.ToLower(urls), "rabbitmq-stream+tls:") {
		other.tlsCA, other.tlsCert, other.tlsKey = a.tlsFiles()
	}
	return other, other.loadContext()
}
