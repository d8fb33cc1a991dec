package pipeline

import (
	"context"
	"errors"
	"maps"
	"strings"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/superstream"
)

// ErrOmitted is a dead letter that was stored without its message, which was too large.
var ErrOmitted = errors.New("the dead letter does not hold its message: read that at its x-failed-partition and x-failed-offset")

// Redrive is [Copy] for what [consumer.DeadLetter] has stored: it leaves out the x-failed
// headers. A dead letter without its message is a [consumer.BadMessage] that matches [ErrOmitted].
func Redrive(ctx context.Context, d *superstream.Delivery, out *Output) error {
	msg, err := d.Message()
	if err != nil {
		return consumer.BadMessage(err)
	}
	properties := *msg.Properties
	if _, omitted := properties.Headers["x-failed-omitted"]; omitted {
		return consumer.BadMessage(ErrOmitted)
	}
	properties.Headers = maps.Clone(properties.Headers)
	maps.DeleteFunc(properties.Headers, func(name string, _ any) bool { return strings.HasPrefix(name, "x-failed-") })
	msg.Properties = &properties
	return out.Send(ctx, msg)
}
