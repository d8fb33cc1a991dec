package pipeline

import (
	"context"

	"github.com/warren/warren/consumer"
	"github.com/warren/warren/superstream"
)

// Copy is a [Handler] that sends each input on as it is, with its key, filter value and
// properties. An input whose properties do not decode is a [consumer.BadMessage].
func Copy(ctx context.Context, d *superstream.Delivery, out *Output) error {
	msg, err := d.Message()
	if err != nil {
		return consumer.BadMessage(err)
	}
	return out.Send(ctx, msg)
}
