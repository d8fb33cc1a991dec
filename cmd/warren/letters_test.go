package main

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/note"
	"github.com/warren/warren/internal/notebook"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/superstream"
)

func TestKeysOfOtherClientsMessages(t *testing.T) {
	e := streamtest.Shared(t)
	sh := newShell(t, e.Broker)
	for _, name := range []string{"s", "copied", "redriven"} {
		e.Declare(name, 0)
	}
	for _, account := range []string{"acme", "zenith"} {
		sh.ok(`{"to":"`+account+`"}`, "produce", "s", "--header", "account="+account, "--header", "x-failed-partition=p")
	}
	acme := `{"to":"acme"}`
	sh.expectLines(sh.ok("", "consume", "s", "--until-end", "--key-header", "account", "--key", "acme"), acme)
	sh.expectLines(sh.ok("", "consume", "s", "--until-end", "--key-field", "to", "--key", "acme"), acme)
	sh.says(exitDone, "consume s --until-end --key acme", "none of the messages read has a key", "--key-header")
	sh.says(exitDone, "consume s --until-end --key acme --key-property subject", "property:subject")
	sh.says(exitUsage, "consume s --key-property colour", "correlation-id")
	sh.says(exitUsage, "consume s --key-header a --key-field b", "key-field")

	sh.says(exitFailed, "copy s copied --until-end --key-header tenant", `"tenant" is missing`)
	sh.says(exitDone, "copy s copied --until-end --key-header account", "2 messages")
	sh.says(exitDone, "redrive s --to redriven --key-header account", "2 messages")
	for _, stream := range []string{"copied", "redriven"} {
		sh.expectLines(sh.ok("", "consume", stream, "--until-end", "--key", "acme"), acme)
	}
}

// deadLetters has the messages 0 to 5 fail in s, each with a reason that says whether it is odd.
func deadLetters(t *testing.T) (*shell, *streamtest.Env) {
	e := streamtest.Shared(t)
	for _, name := range []string{"s", "dead", "back"} {
		e.Declare(name, 0)
	}
	e.Fill("s", 0, 6)
	failing := consumer.Config{Stream: "s", StopAtEnd: true, OnFailure: consumer.FailurePolicy{Then: consumer.DeadLetter, DeadLetterStream: "dead"}}
	e.Must(e.Consumer(failing).Run(e.Ctx, func(_ context.Context, d *superstream.Delivery) error {
		return fmt.Errorf("it is %s", []string{"even", "odd"}[streamtest.Number(d)%2])
	}))
	return newShell(t, e.Broker), e
}

func TestRedriveSendsWhatIsChosenAndLeavesTheRest(t *testing.T) {
	sh, e := deadLetters(t)
	type letter struct {
		Offset      int64
		Key, Reason string
	}
	would := func(flags string) []letter {
		return decode[letter](sh, strings.Fields("redrive dead --to back --dry-run "+flags)...)
	}
	all := would("")
	if len(all) != 6 || all[1].Key != "k1" || all[1].Reason != "it is odd" {
		t.Fatalf("a dry run lists %v", all)
	}
	testutil.Equal(t, would("--reason odd"), all[1], all[3], all[5])
	testutil.Equal(t, would(fmt.Sprint("--from ", all[2].Offset, " --until ", all[3].Offset)), all[2], all[3])
	testutil.Equal(t, would("--until 1h"))
	testutil.Equal(t, e.Stored("back").Numbers())

	sh.says(exitDone, fmt.Sprint("redrive dead --to back --offset ", all[3].Offset), "1 message sent")
	sh.says(exitDone, "redrive dead --to back --reason odd --from 1h", "2 messages sent")
	sh.says(exitDone, "redrive dead --to back --reason odd", "0 messages sent")
	testutil.Equal(t, would(""), all[0], all[2], all[4])
	sh.says(exitDone, "redrive dead --to back", "3 messages sent")
	sh.says(exitDone, "redrive dead --to back --reason even", "0 messages sent")
	testutil.Equal(t, e.Stored("back").Numbers(), 3, 1, 5, 0, 2, 4)

	e.Declare("wide", 2)
	sh.says(exitUsage, "redrive wide --to back --offset 1", "--partition")
	sh.says(exitUsage, "redrive dead --to back --reason odd --group g", "group")
	sh.says(exitUsage, "redrive dead --to back --reason=", "every dead letter")
}

// The notes are put back to how a kill leaves them when the copies are stored and nothing is committed.
func TestAChosenRedriveThatWasKilledSendsNothingTwice(t *testing.T) {
	sh, e := deadLetters(t)
	notes := notebook.In(e.Cluster, "dead")
	sh.says(exitDone, "redrive dead --to back --reason odd", "3 messages sent")
	e.Must(notes.PutAll(e.Ctx, map[string]int64{
		"redrive-chosen": -1, note.Bookmark("redrive-chosen"): note.Place{Stored: true, Offset: -1}.Value(), note.LastChosen("redrive"): 0,
		note.Redrive("redrive"): int64(note.RedrivingTo("back", `[] [] "" "" "odd"`)),
	}))
	sh.says(exitFailed, "redrive dead --to back", "was killed")
	sh.says(exitDone, "redrive dead --to back --reason odd")
	sh.says(exitDone, "redrive dead --to back", "3 messages sent")
	testutil.Equal(t, e.Stored("back").Numbers(), 1, 3, 5, 0, 2, 4)
}

func TestGroupDelete(t *testing.T) {
	sh, e := managedEnv(t)
	e.Declare("s", 2)
	e.Fill("s", 0, 20)
	cfg := consumer.Config{Stream: "s", Group: "trial"}
	var log streamtest.Log
	r := e.Start(cfg, log.Handle)
	log.Await(t, 20)
	sh.says(exitFailed, "group delete s trial", "stop them first")
	r.Stop()
	sh.says(exitFailed, "group delete s typo", "no group")
	sh.says(exitDone, "group delete s trial", "deleted")
	testutil.Eventually(t, "the group to be unlisted", func() bool { return len(sh.ok("", "group", "list", "s", "--json")) == 0 })
	e.Read(cfg).Exactly(t, 0, 20)
	e.Read(cfg).Exactly(t, 0, 0)
}
