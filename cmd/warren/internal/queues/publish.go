package queues

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/internal/config"
	"github.com/warren/warren/queue"
)

// publishKeys are a config file's publish section.
type publishKeys struct {
	Queue      string       `json:"queue"`
	Exchange   string       `json:"exchange"`
	RoutingKey string       `json:"routing_key"`
	Declare    *declareKeys `json:"declare"`
	IDField    string       `json:"id_field"`
	formatKeys

	Confirm        queue.ConfirmMode `json:"confirm" enum:"pipelined,sync,batch,off"`
	BatchSize      int               `json:"batch_size"`
	ConfirmTimeout config.Seconds    `json:"confirm_timeout"`
	MaxInFlight    int               `json:"max_in_flight"`
	Mandatory      *bool             `json:"mandatory"`

	Persistent        *bool         `json:"persistent"`
	Timestamp         *bool         `json:"timestamp"`
	GenerateMessageID bool          `json:"generate_message_id"`
	Expiration        time.Duration `json:"expiration"`
	ContentType       string        `json:"content_type"`
	Priority          uint8         `json:"priority"`
	CorrelationID     string        `json:"correlation_id"`
	ReplyTo           string        `json:"reply_to"`
	Type              string        `json:"type"`
	AppID             string        `json:"app_id"`
	Headers           queue.Table   `json:"headers"`
}

// publication is a run of warren queue publish.
type publication struct {
	cfg    queue.PublisherConfig
	format bodyFormat
	id     cli.Keyer // nil: no ids
	// flushEvery is how many messages may be sent before their confirms are
	// awaited; 0 is as many as the publisher allows.
	flushEvery int
}

func (a *app) queuePublishCommand() *cobra.Command {
	var (
		given   publishKeys
		path    string
		declare bool
	)
	cmd := &cobra.Command{
		Use:   "publish [FILE]",
		Short: "Publish each line of a file, or of standard input, to a queue or an exchange",
		Long: `Publish each line of FILE, or of standard input, as a persistent message, as the lines arrive.
It exits 0 only when all are confirmed and have reached a queue.`,
		Example: `  warren queue publish users.jsonl --queue users --declare --id-field user_id
  echo '{"id":1}' | warren queue publish --exchange amq.topic --routing-key users.created`,
		Args: cli.Arguments("[FILE]"),
		RunE: func(cmd *cobra.Command, args []string) error {
			var file queueFile
			if path != "" {
				if err := a.ReadConfig(path, file.decode); err != nil {
					return err
				}
			}
			k := &file.Publish
			if given.Queue != "" || given.Exchange != "" {
				k.Queue, k.Exchange, k.RoutingKey = given.Queue, given.Exchange, ""
			}
			k.RoutingKey, k.IDField = cmp.Or(given.RoutingKey, k.RoutingKey), cmp.Or(given.IDField, k.IDField)
			if declare && k.Queue == "" {
				return cli.Usagef("--declare needs --queue")
			} else if declare && k.Declare == nil {
				k.Declare = &declareKeys{Mode: queue.DeclareMissing}
			}
			p, err := a.newPublication(file)
			if err != nil {
				return cli.Usage(err)
			}
			return a.publish(cmd.Context(), p, args)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&given.Queue, "queue", "", "publish to this `QUEUE`")
	flags.BoolVar(&declare, "declare", false, "create --queue, as a durable classic one, if it is missing")
	flags.StringVar(&given.Exchange, "exchange", "", "publish to this `EXCHANGE`")
	flags.StringVar(&given.RoutingKey, "routing-key", "", "with this routing `KEY`")
	flags.StringVar(&given.IDField, "id-field", "", "the line is JSON, and its message id and correlation id are at `PATH`")
	flags.StringVar(&path, "config", "", "YAML or JSON `FILE` with the connection's keys and a publish section")
	cmd.MarkFlagsMutuallyExclusive("queue", "exchange")
	cmd.MarkFlagsMutuallyExclusive("queue", "routing-key")
	return cmd
}

func (a *app) newPublication(file queueFile) (_ *publication, err error) {
	k := file.Publish
	p := &publication{cfg: queue.PublisherConfig{
		Declare: k.Declare.topology(k.Queue), Exchange: k.Exchange, RoutingKey: k.RoutingKey,
		Mandatory:      !cli.Off(k.Mandatory) && (k.Confirm != queue.ConfirmOff || k.Mandatory != nil),
		ConfirmTimeout: time.Duration(k.ConfirmTimeout), MaxInFlight: k.MaxInFlight, BatchSize: k.BatchSize,
		Transient: cli.Off(k.Persistent), NoTimestamp: cli.Off(k.Timestamp), GenerateMessageID: k.GenerateMessageID, Expiration: k.Expiration,
		ContentType: k.ContentType, Priority: k.Priority, CorrelationID: k.CorrelationID, ReplyTo: k.ReplyTo,
		Type: k.Type, AppID: k.AppID, Headers: k.Headers,
	}}
	switch {
	case k.Queue == "" && k.Exchange == "":
		return nil, errors.New("give --queue, or --exchange with --routing-key")
	case k.Exchange == "" && k.RoutingKey != "":
		return nil, errors.New("a routing key needs an exchange")
	case k.Exchange == "":
		p.cfg.RoutingKey = k.Queue
	}
	switch k.Confirm {
	case queue.ConfirmSync:
		p.flushEvery = 1
	case queue.ConfirmBatch:
		p.flushEvery = cmp.Or(k.BatchSize, 100)
	case queue.ConfirmOff:
		p.cfg.Confirm = queue.ConfirmOff
	}
	if k.IDField != "" {
		p.id, err = cli.KeyInJSON(k.IDField)
		if err != nil {
			return nil, fmt.Errorf("--id-field %q is not a path such as id or order.id", k.IDField)
		}
	}
	p.format, err = k.compile()
	if err != nil {
		return nil, fmt.Errorf("publish: %w", err)
	}
	p.cfg.Connection, err = a.QueueConnection(file.ConnectionKeys, "publish")
	if err != nil {
		return nil, err
	}
	return p, p.cfg.Validate()
}

func (a *app) publish(ctx context.Context, p *publication, file []string) error {
	in, err := a.OpenInput(ctx, file)
	if err != nil {
		return err
	}
	defer in.Close()
	out, err := queue.NewPublisher(ctx, p.cfg)
	if err != nil {
		return err
	}
	sending := context.WithoutCancel(ctx) // What has been read is delivered, signal or not.
	outcome := "confirmed"
	if p.cfg.Confirm == queue.ConfirmOff {
		outcome = "sent"
	}
	began, stopProgress := time.Now(), a.Progress(outcome, in.Confirmed.Load)
	err = p.sendLines(sending, in, out)
	err = errors.Join(err, out.Close(sending))
	stopProgress()

	a.Notef("%s %s in %.1f s", cli.Counted(in.Confirmed.Load(), "message"), outcome, time.Since(began).Seconds())
	if failure := in.Failure(); failure != nil {
		err = errors.Join(fmt.Errorf("%s failed, the first at %w", cli.Counted(in.Failed.Load(), "message"), failure), err)
	}
	if errors.Is(err, queue.ErrUnroutable) && p.cfg.Exchange == "" {
		err = fmt.Errorf("%w; --declare creates the queue", err)
	}
	return err
}

func (p *publication) sendLines(ctx context.Context, in *cli.Input, out *queue.Publisher) error {
	sent := 0
	return in.Each(func(line cli.Line) error {
		sent++
		m, err := p.message(line.Text)
		if err == nil {
			err = out.SendAsync(ctx, m, func(err error) {
				if err == nil {
					in.Confirmed.Add(1)
					return
				}
				in.Fail(line.Explain(err))
			})
		}
		if err == nil && p.flushEvery > 0 && sent%p.flushEvery == 0 {
			err = out.Flush(ctx)
		}
		return line.Explain(err)
	})
}

func (p *publication) message(line []byte) (m queue.Message, err error) {
	if p.id != nil {
		m.MessageID, _, err = p.id(line)
		if err != nil {
			return m, err
		} else if m.MessageID == "" {
			return m, errors.New("the id is empty")
		}
		m.CorrelationID = m.MessageID
	}
	m.Body, m.ContentType, err = p.format.body(line)
	m.ContentType = cmp.Or(p.cfg.ContentType, m.ContentType)
	return m, err
}
