package streams

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/warren/warren/admin"
)

// addCompletions completes stream and group names wherever a command's usage line or
// flags take one that exists.
func (a *app) addCompletions(commands []*cobra.Command) {
	streams, groups := a.Complete(streamNames), a.Complete(groupNames)
	byArgument := map[string]cobra.CompletionFunc{"NAME": streams, "SRC": streams, "DEST": streams, "DEAD-LETTERS": streams, "GROUP": groups}
	for _, cmd := range commands {
		a.addCompletions(cmd.Commands())
		arguments := strings.Fields(cmd.Use)[1:]
		cmd.ValidArgsFunction = func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
			var argument string
			if len(args) < len(arguments) && cmd.Name() != "create" {
				argument = strings.Trim(arguments[len(args)], "[]")
			}
			if complete := byArgument[argument]; complete != nil {
				return complete(cmd, args, typed)
			}
			if argument == "FILE" {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		if cmd.Flags().Lookup("group") != nil {
			_ = cmd.RegisterFlagCompletionFunc("group", groups)
		}
	}
}

func streamNames(ctx context.Context, client *admin.Client, _ []string) (names []string, err error) {
	streams, err := client.Streams(ctx)
	for _, s := range streams {
		if !s.Journal {
			names = append(names, s.Name)
		}
	}
	return names, err
}

// groupNames lists the groups of the stream that is the first argument.
func groupNames(ctx context.Context, client *admin.Client, args []string) (names []string, err error) {
	if len(args) == 0 {
		return nil, nil
	}
	streams, err := lookOnce(ctx, client, admin.MonitorConfig{Stream: args[0]})
	for _, s := range streams {
		for _, g := range s.Groups {
			names = append(names, g.Name)
		}
	}
	return names, err
}
