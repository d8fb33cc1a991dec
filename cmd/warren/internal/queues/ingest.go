package queues

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"sync/atomic"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/internal/atomicfile"
	"github.com/warren/warren/internal/config"
	"github.com/warren/warren/queue"
)

// ingestKeys are the top-level keys of a config file that only ingest reads.
type ingestKeys struct {
	Sources []sourceKeys `json:"sources"`
	Sink    *sinkKeys    `json:"sink"`

	Ack                queue.AckMode    `json:"ack" enum:"after-handler,checkpoint,on-delivery"`
	CheckpointInterval config.Seconds   `json:"checkpoint_interval"`
	Deduplicate        queue.IDProperty `json:"deduplicate" enum:"correlation-id,message-id"`
	WindowSize         int              `json:"window_size"`
	WindowFile         string           `json:"window_file"`
	IdleTimeout        config.Seconds   `json:"idle_timeout"`
	DrainTimeout       config.Seconds   `json:"drain_timeout"`
}

type sourceKeys struct {
	Queue   string       `json:"queue"`
	Table   string       `json:"table"`
	Declare *declareKeys `json:"declare"`
	formatKeys

	Prefetch       int         `json:"prefetch"`
	GlobalPrefetch bool        `json:"global_prefetch"`
	Priority       int         `json:"consumer_priority"`
	Exclusive      bool        `json:"exclusive_consumer"`
	ConsumerTag    string      `json:"consumer_tag"`
	Arguments      queue.Table `json:"consumer_arguments"`

	OnBadMessage queue.BadMessagePolicy `json:"on_bad_message" enum:"stop,dead-letter,requeue,skip"`
	RequeueDelay config.Seconds         `json:"requeue_delay"`
}

// ingestion is a run of warren queue ingest.
type ingestion struct {
	ingestKeys
	reader     queue.ReaderConfig
	formats    []bodyFormat // of each source
	properties bool         // print each message's properties

	// These are set by printer or sink. run returns as [queue.Reader.Run] does.
	run    func(context.Context) error
	counts func() (handled, duplicates int64)

	bad atomic.Int64
}

func (a *app) queueIngestCommand() *cobra.Command {
	var (
		in   ingestion
		path string
		idle cli.Span
	)
	cmd := &cobra.Command{
		Use:   "ingest --config FILE",
		Short: "Print queues' messages as rows, or move them into a super stream",
		Long: `Read the queues that the config file lists. Each message is printed as {"table":...,"row":{...}},
or sent to the file's sink, and only then acknowledged.

  url: amqp://guest:guest@localhost:5672/
  sources:
    - queue: users
      schema: {user_id: bigint, name: string}
  sink: {super_stream: users, key_field: user_id}   # optional
  deduplicate: message-id                           # optional`,
		Example: "  warren queue ingest --config ingest.yaml --until-idle 2s",
		Args:    cli.Arguments(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			err := a.ReadConfig(path, func(n *config.Node) error {
				var file queueFile
				if err := file.decode(n); err != nil {
					return err
				}
				file.IdleTimeout = cmp.Or(config.Seconds(idle), file.IdleTimeout)
				return a.configureIngestion(&in, file)
			})
			if err != nil {
				return err
			}
			return a.ingest(cmd.Context(), &in)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&path, "config", "", "YAML or JSON `FILE` that lists the sources")
	flags.Var(&idle, "until-idle", "stop when no message has come for this long")
	flags.BoolVar(&in.properties, "properties", false, "print each message's event time, routing and properties beside its row")
	_ = cmd.MarkFlagRequired("config")
	return cmd
}

func (a *app) configureIngestion(in *ingestion, file queueFile) (err error) {
	in.ingestKeys = file.ingestKeys
	switch {
	case len(in.Sources) == 0:
		return errors.New("sources must list at least one queue")
	case in.Deduplicate == "" && (in.WindowSize != 0 || in.WindowFile != ""):
		return errors.New("window_size and window_file need deduplicate")
	case in.WindowSize < 0:
		return errors.New("window_size must not be negative")
	}
	in.reader = queue.ReaderConfig{IdleTimeout: time.Duration(in.IdleTimeout), DrainTimeout: time.Duration(in.DrainTimeout)}
	in.reader.Hooks.BadMessage = func(*queue.Delivery, queue.BadMessagePolicy, error) { in.bad.Add(1) }
	for i, s := range in.Sources {
		f, err := s.compile()
		if _, located := errors.AsType[*config.Error](err); located {
			return err
		} else if err != nil {
			return fmt.Errorf("sources[%d]: %w", i, err)
		}
		in.formats = append(in.formats, f)
		in.reader.Sources = append(in.reader.Sources, queue.Source{
			Queue: s.Queue, Table: cmp.Or(s.Table, f.table), Declare: s.Declare.topology(s.Queue),
			Prefetch: s.Prefetch, GlobalPrefetch: s.GlobalPrefetch, Priority: s.Priority, Exclusive: s.Exclusive,
			ConsumerTag: s.ConsumerTag, Arguments: s.Arguments, OnBadMessage: s.OnBadMessage, RequeueDelay: time.Duration(s.RequeueDelay),
		})
	}
	in.reader.Connection, err = a.QueueConnection(file.ConnectionKeys, "ingest")
	if err != nil {
		return err
	}
	if in.Sink != nil {
		return a.sink(in)
	}
	return a.printer(in)
}

func (a *app) ingest(ctx context.Context, in *ingestion) error {
	began, stopProgress := time.Now(), a.Progress("ingested", func() int64 {
		handled, _ := in.counts()
		return handled
	})
	err := in.run(ctx)
	stopProgress()
	handled, duplicates := in.counts()
	if errors.Is(err, queue.ErrIdle) {
		err = nil
	} else if err == nil && in.IdleTimeout > 0 {
		err = cli.Interrupted(cli.Counted(handled, "message"))
	}
	summary := fmt.Sprintf("%s ingested in %.1f s", cli.Counted(handled, "message"), time.Since(began).Seconds())
	if duplicates > 0 {
		summary += "; " + cli.Counted(duplicates, "duplicate") + " skipped"
	}
	if n := in.bad.Load(); n > 0 {
		summary += "; " + cli.Counted(n, "bad message")
	}
	if err == nil || handled > 0 {
		a.Notef("%s", summary)
	}
	return cli.ConfigAsUsage(err)
}

// printer makes the ingestion write rows to standard output. Nothing is buffered,
// so a line is out before its message is acknowledged.
func (a *app) printer(in *ingestion) error {
	cfg, out := &in.reader, a.Output()
	for i, f := range in.formats {
		cfg.Sources[i].Handler = func(_ context.Context, d *queue.Delivery) error {
			body, err := f.content(d)
			if err != nil {
				return err
			}
			row, err := f.row(body)
			if err != nil {
				return &queue.BadMessageError{Err: err}
			}
			line := printedRow{Table: d.Table, Row: row}
			if in.properties {
				line.describe(d)
			}
			return cli.WriteJSONLines(out, []printedRow{line})
		}
	}
	cfg.Ack, cfg.CheckpointInterval, cfg.Deduplicate = in.Ack, time.Duration(in.CheckpointInterval), in.Deduplicate
	if in.Deduplicate != "" {
		cfg.Window = queue.NewWindow(in.WindowSize)
	}
	if in.WindowFile != "" {
		cfg.Ack = cmp.Or(cfg.Ack, queue.AckAtCheckpoint)
		if cfg.Ack != queue.AckAtCheckpoint {
			return errors.New("window_file needs the ack mode checkpoint")
		}
		saved, err := os.ReadFile(in.WindowFile)
		if err == nil || errors.Is(err, fs.ErrNotExist) {
			err = cfg.Window.UnmarshalBinary(saved)
		}
		if err == nil { // This shows before any message is printed that it can be written.
			err = in.saveWindow()
		}
		if err != nil {
			return fmt.Errorf("window_file: %w", err)
		}
	}
	if cfg.Ack == queue.AckAtCheckpoint {
		cfg.Checkpoint = func(context.Context) error {
			if err := a.SyncOutput(); err != nil {
				return err
			}
			return in.saveWindow()
		}
	}
	a.watchReader(cfg)
	reader, err := queue.NewReader(*cfg)
	in.run = func(ctx context.Context) error { return reader.Run(ctx, nil) }
	in.counts = func() (int64, int64) {
		stats := reader.Stats()
		return stats.Handled, stats.Duplicates
	}
	return err
}

// watchReader adds the metrics, and a health check that fails from when a
// connection or a consumer is lost until one is back.
func (a *app) watchReader(cfg *queue.ReaderConfig) {
	cfg.Hooks.Subscribed = func(string) { a.Healthy(func() error { return nil }) }
	cfg.Connection.Hooks.Retrying = func(err error) { a.Healthy(func() error { return err }) }
	a.Telemetry.Connection(&cfg.Connection)
	a.Telemetry.Reader(cfg)
}

func (in *ingestion) saveWindow() error {
	if in.WindowFile == "" {
		return nil
	}
	data, err := in.reader.Window.MarshalBinary()
	if err != nil {
		return err
	}
	return atomicfile.Write(in.WindowFile, data)
}

// printedRow is a line of queue ingest.
type printedRow struct {
	Table      string          `json:"table"`
	Row        json.RawMessage `json:"row"`
	EventTime  string          `json:"event_time,omitempty"`
	Properties any             `json:"properties,omitempty"`
}

func (r *printedRow) describe(d *queue.Delivery) {
	all := map[string]any{
		"exchange": d.Exchange, "routing_key": d.RoutingKey, "content_type": d.ContentType, "content_encoding": d.ContentEncoding,
		"delivery_mode": d.DeliveryMode, "priority": d.Priority, "correlation_id": d.CorrelationID, "reply_to": d.ReplyTo,
		"expiration": d.Expiration, "message_id": d.MessageID, "type": d.Type, "user_id": d.UserID, "app_id": d.AppID,
	}
	maps.DeleteFunc(all, func(_ string, v any) bool { return v == "" || v == uint8(0) })
	if len(d.Headers) > 0 {
		all["headers"] = d.Headers
	}
	if !d.Timestamp.IsZero() {
		r.EventTime = d.Timestamp.UTC().Format(time.RFC3339)
	}
	r.Properties = cli.JSONValue(all)
}
