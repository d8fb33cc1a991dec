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

// changingContext completes a command that changes the context NAME. With --json it prints
// that context, as context list does.
func (a *App) changingContext(cmd *cobra.Command, change func(file *contextsFile, name string) (contextInfo, error), note func(name string)) *cobra.Command {
	asJSON := cmd.Flags().Bool("json", false, "print the context as a JSON object, without its passwords")
	cmd.Args = Arguments("NAME")
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		var info contextInfo
		err := a.changeContexts(func(file *contextsFile) (err error) {
			info, err = change(file, args[0])
			return err
		})
		if err != nil {
			return err
		}
		note(args[0])
		if !*asJSON {
			return nil
		}
		return WriteJSONLines(a.Output(), []contextInfo{info})
	}
	return cmd
}

func (a *App) contextAdd() *cobra.Command {
	outcome := "added"
	return a.changingContext(&cobra.Command{
		Use:   "add NAME",
		Short: "Save the connection flags that are given, under a name",
		Long: `Save the connection flags that are given, under a name. They replace a context of that name.
The file is WARREN_CONTEXTS_FILE, or warren/contexts.json in your configuration directory. Only you can read it.

A flag wins over a context. A context that you name, with --context or WARREN_CONTEXT, replaces the URLs and TLS
files of the environment. The current context only fills in what the environment leaves out, and is not used at
all if a flag or a variable gives a stream or AMQP URL, which may be another cluster's. The file holds any
password that is in a URL, but only the path of a password file.`,
		Example: "  warren context add prod --url rabbitmq-stream://ops@rabbit-1 --management-url http://ops@rabbit-1:15672 --password-file ~/.rabbit-password",
	}, func(file *contextsFile, name string) (contextInfo, error) {
		saved, err := a.flagsAsContext(name)
		if err != nil {
			return contextInfo{}, err
		}
		if i := file.index(name); i >= 0 {
			file.Contexts[i], outcome = saved, "replaced"
		} else {
			file.Contexts = append(file.Contexts, saved)
		}
		return file.info(saved), nil
	}, func(name string) {
		a.Notef("context %s is %s; pick it with --context %[1]s, or for good with warren context use %[1]s", name, outcome)
	})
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
	return a.changingContext(&cobra.Command{
		Use: "use NAME", Short: "Make a context the one that commands use when they are given no URL", Example: "  warren context use prod",
		ValidArgsFunction: a.completeContext,
	}, func(file *contextsFile, name string) (contextInfo, error) {
		i, err := file.find(name)
		if err != nil {
			return contextInfo{}, err
		}
		file.Current = name
		return file.info(file.Contexts[i]), nil
	}, func(name string) {
		a.Notef("the current context is %s", name)
		for _, variable := range []string{"WARREN_CONTEXT", "WARREN_URL", "WARREN_AMQP_URL"} {
			if a.Getenv(variable) != "" {
				a.Notef("%s is set, and the current context is not used while it is", variable)
			}
		}
	})
}

func (a *App) contextDelete() *cobra.Command {
	return a.changingContext(&cobra.Command{
		Use: "delete NAME", Short: "Delete a context", Example: "  warren context delete prod", ValidArgsFunction: a.completeContext,
	}, func(file *contextsFile, name string) (contextInfo, error) {
		i, err := file.find(name)
		if err != nil {
			return contextInfo{}, err
		}
		if file.Current == name {
			file.Current = ""
		}
		info := file.info(file.Contexts[i])
		file.Contexts = slices.Delete(file.Contexts, i, i+1)
		return info, nil
	}, func(name string) { a.Notef("context %s is deleted", name) })
}

// contextInfo is a line of context list --json.
type contextInfo struct {
	savedContext
	Current bool `json:"current"`
}

// info is a context as it may be shown.
func (f *contextsFile) info(c savedContext) contextInfo {
	c.URL, c.AMQPURL, c.ManagementURL = withoutPasswords(c.URL), withoutPasswords(c.AMQPURL), withoutPasswords(c.ManagementURL)
	return contextInfo{c, c.Name == f.Current}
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
			if file.Current != "" && file.index(file.Current) < 0 {
				a.Log.Warn("the current context does not exist: pick one with warren context use", "current", file.Current)
			}
			var infos []contextInfo
			for _, c := range file.Contexts {
				infos = append(infos, file.info(c))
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
