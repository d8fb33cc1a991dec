package cli

import (
	"cmp"
	"log/slog"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
)

// ContextCommand returns warren context.
func (a *App) ContextCommand() *cobra.Command {
	cmd := Group("context", "Keep named sets of connection settings",
		"  warren context add prod --url rabbitmq-stream://ops@rabbit-1 --password-file ~/.rabbit-password\n  warren context use prod",
		a.contextAdd(), a.contextUse(), a.contextList(), a.contextDelete())
	walk(cmd, markOffline)
	return cmd
}

func (a *App) contextAdd() *cobra.Command {
	return &cobra.Command{
		Use:   "add NAME",
		Short: "Save the connection flags that are given, under a name",
		Long: `Save the connection flags that are given, under a name. They replace a context of that name.
The file is WARREN_CONTEXTS_FILE, or warren/contexts.json in your configuration directory. Only you can read it.`,
		Example: "  warren context add prod --url rabbitmq-stream://ops@rabbit-1 --management-url http://ops@rabbit-1:15672 --password-file ~/.rabbit-password",
		Args:    Arguments("NAME"),
		RunE: func(_ *cobra.Command, args []string) error {
			saved, err := a.flagsAsContext(args[0])
			if err != nil {
				return err
			}
			outcome := "added"
			err = a.changeContexts(func(file *contextsFile) error {
				if i := file.index(saved.Name); i >= 0 {
					file.Contexts[i], outcome = saved, "replaced"
				} else {
					file.Contexts = append(file.Contexts, saved)
				}
				return nil
			})
			if err == nil {
				a.Notef("context %s is %s; pick it with --context %[1]s, or for good with warren context use %[1]s", saved.Name, outcome)
			}
			return err
		},
	}
}

// flagsAsContext checks the connection flags, and makes their files' paths absolute.
func (a *App) flagsAsContext(name string) (savedContext, error) {
	c := savedContext{
		Name: name, URL: a.URLFlag, AMQPURL: a.amqpURLFlag, ManagementURL: a.managementURLFlag, PasswordFile: a.passwordFile,
		TLSCA: a.tlsCA, TLSCert: a.tlsCert, TLSKey: a.tlsKey, ExternalAuth: a.ExternalAuth, LoadBalancer: a.LoadBalancer,
	}
	switch {
	case !contextName.MatchString(name):
		return c, Usagef("NAME must be %s", contextNameRule)
	case c == savedContext{Name: name}:
		return c, Usagef("give the settings to save as flags, such as --url and --management-url")
	}
	a.contextNamed = true // The environment is not saved, so it is not checked.
	_, streamErr := a.streamURLs()
	_, amqpErr := a.amqpURLs("")
	_, managementErr := a.managementURL()
	_, tlsErr := a.TLSConfig()
	err := cmp.Or(streamErr, amqpErr, managementErr, tlsErr)
	for _, path := range []*string{&c.PasswordFile, &c.TLSCA, &c.TLSCert, &c.TLSKey} {
		if *path != "" && err == nil {
			*path, err = filepath.Abs(*path)
		}
	}
	return c, err
}

func (a *App) contextUse() *cobra.Command {
	return &cobra.Command{
		Use: "use NAME", Short: "Make a context the one that commands use when they are given no URL", Example: "  warren context use prod",
		Args: Arguments("NAME"), ValidArgsFunction: a.completeContext,
		RunE: func(_ *cobra.Command, args []string) error {
			err := a.changeContexts(func(file *contextsFile) error {
				file.Current = args[0]
				_, err := file.find(args[0])
				return err
			})
			if err != nil {
				return err
			}
			a.Notef("the current context is %s", args[0])
			for _, name := range []string{"WARREN_CONTEXT", "WARREN_URL", "WARREN_AMQP_URL"} {
				if a.Getenv(name) != "" {
					a.Notef("%s is set, and the current context is not used while it is", name)
				}
			}
			return nil
		},
	}
}

func (a *App) contextDelete() *cobra.Command {
	return &cobra.Command{
		Use: "delete NAME", Short: "Delete a context", Example: "  warren context delete prod",
		Args: Arguments("NAME"), ValidArgsFunction: a.completeContext,
		RunE: func(_ *cobra.Command, args []string) error {
			err := a.changeContexts(func(file *contextsFile) error {
				i, err := file.find(args[0])
				if err != nil {
					return err
				}
				file.Contexts = slices.Delete(file.Contexts, i, i+1)
				if file.Current == args[0] {
					file.Current = ""
				}
				return nil
			})
			if err == nil {
				a.Notef("context %s is deleted", args[0])
			}
			return err
		},
	}
}

// contextInfo is a line of context list --json.
type contextInfo struct {
	savedContext
	Current bool `json:"current"`
}

func (a *App) contextList() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use: "list", Short: "List the contexts, without their passwords", Example: "  warren context list", Args: Arguments(),
		RunE: func(*cobra.Command, []string) error {
			file, err := a.readContexts()
			if err != nil {
				return err
			}
			var infos []contextInfo
			for _, c := range file.Contexts {
				c.URL, c.AMQPURL, c.ManagementURL = withoutPasswords(c.URL), withoutPasswords(c.AMQPURL), withoutPasswords(c.ManagementURL)
				infos = append(infos, contextInfo{c, c.Name == file.Current})
			}
			return Show(a.Output(), asJSON, infos, []string{"NAME", "CURRENT", "URL", "MANAGEMENT URL"}, func(c contextInfo) []string {
				return []string{c.Name, map[bool]string{true: "yes"}[c.Current], c.URL, c.ManagementURL}
			})
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print a JSON object for each context")
	return cmd
}

// withoutPasswords is for a list of URLs that a person may have written, and that need not parse.
func withoutPasswords(list string) string {
	urls := splitURLs(list)
	for i, text := range urls {
		u, err := url.Parse(text)
		if err == nil && u.Host != "" && !strings.Contains(u.EscapedPath()+u.RawQuery+u.Fragment, "@") {
			u.RawQuery = "" // An AMQP URL can have the password of a key there.
			urls[i] = u.Redacted()
		} else if text != "" {
			return "(not a valid URL)"
		}
	}
	return strings.Join(urls, ",")
}

func (a *App) completeContext(*cobra.Command, []string, string) (names []cobra.Completion, _ cobra.ShellCompDirective) {
	a.Log = slog.New(slog.DiscardHandler)
	file, _ := a.readContexts() // A completion has nowhere to report a failure.
	for _, c := range file.Contexts {
		names = append(names, c.Name)
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}
