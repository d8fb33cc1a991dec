package queues

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/internal/jsonpath"
	"github.com/warren/warren/partition"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/shovel"
)

// sinkKeys are a config file's sink section.
type sinkKeys struct {
	URL         []string `json:"url"`
	SuperStream string   `json:"super_stream"`
	KeyField    string   `json:"key_field"`
	KeyHeader   string   `json:"key_header"`
	KeyProperty string   `json:"key_property"`
	Routing     string   `json:"routing" enum:"hash,key"`
}

// sink makes the ingestion move bodies into a super stream. A source with a
// format has each body checked first.
func (a *app) sink(in *ingestion) (err error) {
	k := in.Sink
	switch {
	case k.SuperStream == "":
		return errors.New("sink needs super_stream")
	case in.Ack != "" || in.CheckpointInterval != 0 || in.WindowFile != "":
		return errors.New("ack, checkpoint_interval and window_file cannot be combined with sink, whose confirms and stored ids take their place")
	}
	cfg := shovel.IngestConfig{Reader: in.reader, Deduplicate: in.Deduplicate, WindowSize: in.WindowSize}
	cfg.Producer.Stream = k.SuperStream
	cfg.Producer.Routing = map[string]partition.Strategy{"key": partition.BindingKey(), "hash": partition.Hash()}[k.Routing]
	a.URLFlag = cmp.Or(a.URLFlag, strings.Join(k.URL, ",")) // It ranks above the environment.
	cfg.Cluster, err = a.StreamConfig()
	if err != nil {
		return err
	}

	// fields is the JSON of the message in hand: a source's handler runs just before
	// the key function, and handlers take turns.
	var fields []byte
	for i, f := range in.formats {
		cfg.Reader.Sources[i].Handler = func(_ context.Context, d *queue.Delivery) error {
			if f.name == "" && k.KeyField == "" {
				return nil
			}
			body, err := f.content(d)
			fields = body
			if err != nil || f.name == "" {
				return err
			}
			row, err := f.row(body)
			if err != nil {
				return &queue.BadMessageError{Err: err}
			}
			if f.name != "json" {
				fields = row
			}
			return nil
		}
	}
	cfg.Key, err = k.key(func() []byte { return fields })
	if err != nil {
		return fmt.Errorf("sink: %w", err)
	}
	a.Telemetry.Connection(&cfg.Reader.Connection)
	a.Telemetry.Reader(&cfg.Reader)
	a.Telemetry.Producer(&cfg.Producer)
	s, err := shovel.NewIngest(cfg)
	if err != nil {
		return err
	}
	a.Healthy(func() error { return cli.Ailment(s.Status()) })
	in.run = s.Run
	in.counts = func() (int64, int64) {
		status := s.Status()
		return status.Forwarded, status.Duplicates
	}
	return nil
}

func (k *sinkKeys) key(fields func() []byte) (shovel.KeyFunc, error) {
	switch all := k.KeyField + k.KeyHeader + k.KeyProperty; all {
	case "":
		return shovel.ParseKey("routing-key")
	case k.KeyHeader:
		return shovel.ParseKey("header:" + all)
	case k.KeyProperty:
		return shovel.ParseKey("property:" + all)
	case k.KeyField:
		path, err := jsonpath.Parse(all)
		return func(*queue.Delivery) (string, error) { return path.Lookup(fields()) }, err
	}
	return nil, errors.New("give only one of key_field, key_header and key_property")
}
