// Package cli holds what the parts of the warren command share: the global
// flags, connections, input and output, metrics, and the exit status.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"runtime"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/warren/warren/internal/buildinfo"
)

// Exit statuses.
const (
	exitDone   = 0
	exitFailed = 1
	exitUsage  = 2
)

// App is one run of the program: its surroundings and its global flags.
type App struct {
	Stdin  io.Reader
	Stdout io.Writer
	Stderr io.Writer
	Getenv func(string) string

	settings
	monitor
	console *console     // standard error, shared by logs and the progress line
	Log     *slog.Logger // set before a command runs
}

// usageError is wrong usage or configuration.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

// Usage makes an error exit 2.
func Usage(err error) error { return usageError{err} }

// Usagef is fmt.Errorf for an error that exits 2.
func Usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// Group returns a command that only holds others.
func Group(use, short, example string, children ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{
		Use: use, Short: short, Example: example,
		SuggestionsMinimumDistance: 2,
		Args:                       cobra.ArbitraryArgs,
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) > 0 {
				if near := cmd.SuggestionsFor(args[0]); len(near) > 0 {
					return Usagef("unknown command %q; did you mean %q?", args[0], near[0])
				}
				return Usagef("unknown command %q", args[0])
			}
			var names []string
			for _, child := range cmd.Commands() {
				if child.IsAvailableCommand() {
					names = append(names, child.Name())
				}
			}
			return Usagef("a command is missing: one of %s", strings.Join(names, ", "))
		},
	}
	cmd.AddCommand(children...)
	return cmd
}

// Arguments checks positional arguments against their names. A name in
// brackets is optional.
func Arguments(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		if len(args) > len(names) {
			return fmt.Errorf("unexpected argument %q", args[len(names)])
		}
		for i, name := range names {
			if !strings.HasPrefix(name, "[") && (i >= len(args) || args[i] == "") {
				return fmt.Errorf("%s is missing", name)
			}
		}
		return nil
	}
}

func (a *App) root(commands []*cobra.Command) *cobra.Command {
	root := Group("warren", "Work with RabbitMQ super streams, queues and shovels",
		`  warren topology create invoices --partitions 3
  warren produce invoices invoices.jsonl --key-field customer
  warren consume invoices --group billing`)
	root.SilenceErrors, root.SilenceUsage = true, true
	a.bind(root.PersistentFlags())
	_ = root.RegisterFlagCompletionFunc("context", a.completeContext)
	root.SetUsageTemplate(strings.Replace(root.UsageTemplate(), "Global Flags:\n{{.InheritedFlags.FlagUsages | trimTrailingWhitespaces}}",
		`Run "warren --help" for the connection and log flags, such as --url, --management-url and --context.`, 1))
	root.AddCommand(commands...)
	version := &cobra.Command{
		Use: "version", Short: "Print the version", Example: "  warren version", Args: Arguments(),
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Fprintln(a.Stdout, root.Version)
			return err
		},
	}
	markOffline(root)
	markOffline(version)
	root.AddCommand(version)
	root.Version = fmt.Sprintf("warren %s %s %s/%s", buildinfo.Version(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
	root.SetVersionTemplate("{{.Version}}\n")
	root.SetIn(a.Stdin)
	root.SetOut(a.Stdout)
	root.SetErr(a.console)
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.Example = "  source <(warren completion bash)"
		walk(completion, markOffline)
	}
	return root
}

const offline = "offline"

// markOffline is for a command that connects to nothing, so that it works whatever the
// contexts file holds.
func markOffline(cmd *cobra.Command) { cmd.Annotations = map[string]string{offline: "true"} }

func walk(cmd *cobra.Command, visit func(*cobra.Command)) {
	visit(cmd)
	for _, child := range cmd.Commands() {
		walk(child, visit)
	}
}

// flagNames puts the library's errors in the command's terms.
var flagNames = strings.NewReplacer(
	"topology.Spec.MaxAge", "--max-age", "topology.Spec.BindingKeys", "--binding-keys", "topology.Spec.Name", "NAME",
	"superstream.Config.TLS is set", "a --tls flag is given", "superstream.Config.ExternalAuth needs a client certificate in TLS", "--external-auth needs a client certificate in --tls-cert",
	"superstream.Config.URLs", "--url", "consumer.Config.Group", "--group", "consumer.Config.Filter", "--filter", "consumer.Config.Stream", "NAME",
	"consumer.Config.Partitions or StartAt", "--partition", "producer.Config.Name", "--name", "producer.Config.SubEntrySize", "--sub-entry-size",
	"admin.Config.ManagementURL", "--management-url", "admin.Retention.MaxAge", "--max-age", "admin.MonitorConfig.Group", "--group",
	"at least one of the flags in the group [group all] is required", "give --group or --all",
	"at least one of the flags in the group [max-age max-bytes] is required", "give --max-age, --max-bytes or both",
	"producer.Config.Stream", "NAME", "at least one of the flags in the group [partitions binding-keys plain] is required", "give --partitions, --binding-keys or --plain",
)

// Execute runs the command line and returns the exit status. A command's context
// ends on SIGINT or SIGTERM; it then finishes what is in flight, and fails if it
// had an end to reach.
// Its error exits 1, unless it comes from [Usage] or [Usagef].
func (a *App) Execute(ctx context.Context, commands []*cobra.Command, args []string) int {
	a.console = newConsole(a.Stderr)
	root := a.root(commands)
	root.SetArgs(append([]string{}, args...)) // nil would mean os.Args

	// Whatever cobra refuses before a command's own code runs is wrong usage.
	started := false
	walk(root, func(cmd *cobra.Command) {
		cmd.Flags().VisitAll(readDecimal)
		if run := cmd.RunE; run != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
				a.Log, err = a.logger()
				if err == nil && cmd.Annotations[offline] == "" {
					err = a.loadContext()
				}
				if err != nil {
					return err
				}
				started = true
				return run(cmd, args)
			}
		}
	})
	cmd, err := root.ExecuteContextC(ctx)
	if failed, ok := errors.AsType[outputError](err); err == nil || (ok && errors.Is(failed, syscall.EPIPE)) {
		return exitDone // whoever reads the output, such as head, has had enough
	}
	if Stopped(ctx, err) {
		err = errors.New("interrupted")
	}
	fmt.Fprintf(a.console, "warren: %s\n", flagNames.Replace(HidePasswords(err.Error())))
	if _, usage := errors.AsType[usageError](err); usage || !started {
		fmt.Fprintf(a.console, "Run '%s --help' for usage.\n", cmd.CommandPath())
		return exitUsage
	}
	return exitFailed
}
