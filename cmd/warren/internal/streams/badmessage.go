package streams

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/warren/warren/consumer"
)

// badMessageAction is the flag --on-bad-message.
type badMessageAction consumer.Action

func (b *badMessageAction) Set(text string) error {
	switch text {
	case "stop":
		*b = badMessageAction(consumer.Stop)
	case "skip":
		*b = badMessageAction(consumer.Skip)
	default:
		return errors.New("use stop or skip")
	}
	return nil
}

func (b *badMessageAction) String() string {
	if consumer.Action(*b) == consumer.Skip {
		return "skip"
	}
	return "stop"
}

func (*badMessageAction) Type() string { return "ACTION" }

func bindBadMessage(cmd *cobra.Command, policy *consumer.FailurePolicy, what string) {
	cmd.Flags().Var((*badMessageAction)(&policy.Then), "on-bad-message", "stop, or skip with a warning, at "+what)
	_ = cmd.RegisterFlagCompletionFunc("on-bad-message", cobra.FixedCompletions([]string{"stop", "skip"}, cobra.ShellCompDirectiveNoFileComp))
}
