// Command warren works with RabbitMQ super streams, queues and shovels from
// the shell. Run it with --help, or see docs/cli.md.
//
// # Messages as JSON
//
// consume --json prints a line like this, and produce --json reads it:
//
//	{"partition":"invoices-0","offset":7,"timestamp":"2026-12-25T10:00:00.123Z","key":"acme","body":"...","properties":{"content_type":"text/plain"}}
//
// key and properties appear when the message has them. A body or key that is not UTF-8 is in body_base64 or
// key_base64 instead. Properties have their AMQP names in snake case, such as message_id, with headers and
// annotations as objects.
//
// JSON has fewer types than AMQP, and cannot tell a 16-bit number from a 64-bit one, for example. Where
// that matters, properties_base64 has the same properties with their exact types. If the properties cannot
// be decoded, as with a header that nests more than 64 levels deep, properties_error says why and
// raw_base64 has the whole message.
//
// consume --json and queue ingest --properties print the values of headers and properties in the same way:
//
//   - binary data, or text that is not UTF-8: {"base64":"..."}
//   - a table or map: an object; if a key is not text or is repeated, a list of {"key":...,"value":...}
//   - a timestamp: "2026-12-25T10:00:00.123Z"
//   - a decimal: an exact number from a queue, and {"decimal_base64":"..."} for AMQP 1.0's IEEE decimals
//   - a float that is not finite: "NaN", "+Inf" or "-Inf"
//
// You can also write such lines yourself, and only body or body_base64 is required. --header and
// --filter-value replace what a line says. The command refuses a line rather than lose part of it:
//
//   - It refuses a field that it does not know, or that is there twice.
//   - It refuses properties that differ from properties_base64. Remove properties_base64 from a line that
//     you edit.
//   - It refuses a line with properties_error. Remove that and raw_base64 to send the message without its
//     properties.
//
// # Other JSON
//
// These are lines of topology list, topology show, group list, group describe, lag, offsets reset and copy:
//
//	{"name":"invoices","partitions":3,"plain":false,"max_age_seconds":604800,"max_bytes":null,"segment_bytes":null,"policy":null,"messages":360}
//	{"partition":"invoices-0","leader":"rabbit-1:5552","replicas":["rabbit-2:5552"],"first_offset":0,"last_offset":119}
//	{"group":"billing","members":2,"owned_partitions":3,"lag":120}
//	{"partition":"invoices-0","owner":"warren@app-1/4711","lag":120,"committed_offset":79,"last_offset":199,"oldest_unread":"2026-12-25T10:00:00.123Z","age_seconds":42.5}
//	{"partition":"invoices-0","lag":120,"committed_offset":79,"last_offset":199}
//	{"partition":"invoices-0","from":80,"to":0}
//	{"source":"invoices","destination":"invoices-by-customer","group":"copy-to-invoices-by-customer","messages":360,"skipped":0}
//
// What is not set or cannot be known is null. If partitions differ in retention, mixed_retention is true.
// An owner that uses Warren is PROGRAM@HOST/PID, and any other is its address. An owner that the broker
// hides has "owner_unknown":true. A committed_offset of -1 is before the first message, and lost counts
// what retention has removed ahead of a group. lag --all adds stream and group, --max-age adds
// oldest_unread and age_seconds, and --watch adds incoming_per_second and outgoing_per_second from its
// second look on. In top, a stream's own object has "group":null.
package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/cmd/warren/internal/queues"
	"github.com/warren/warren/cmd/warren/internal/shovels"
	"github.com/warren/warren/cmd/warren/internal/streams"
)

func main() {
	// A closed pipe becomes a write error, so that a command can stop in order.
	signal.Ignore(syscall.SIGPIPE)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A second signal ends the process at once, unless it comes with the first, as timeout(1) sends it.
	context.AfterFunc(ctx, func() { time.AfterFunc(100*time.Millisecond, stop) })
	a := &cli.App{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Getenv: os.Getenv}
	os.Exit(a.Execute(ctx, commands(a), os.Args[1:]))
}

func commands(a *cli.App) []*cobra.Command {
	return append(streams.Commands(a), queues.Command(a), shovels.Command(a), a.ContextCommand())
}
