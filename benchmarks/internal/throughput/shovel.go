package throughput

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"golang.org/x/sync/errgroup"

	"github.com/warren/warren/benchmarks/internal/report"
	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/shovel"
)

const (
	namePlugin = "plugin"
	destSuffix = "-dest"
	// shovelPoll is how often the destination's length is looked at.
	shovelPoll = 10 * time.Millisecond
)

// All three move a full classic queue into another with on-confirm, and are timed
// alike: from outside, by the destination's length.
func init() {
	register(&Scenario{
		Name: "shovel/queue-to-queue", Suites: []string{"shovel"}, needsAMQP: true,
		contenders: []contender{{rig.NameWarren, timedMove(moveWithWarren)}, {namePlugin, moveWithPlugin}, {nameBare, timedMove(moveBare)}},
		before: func(_ context.Context, s *rig.Stage) error {
			if err := newQueues(s, "", destSuffix); err != nil {
				return err
			}
			return fillQueue(s.Job, queueBody)
		},
		after: func(_ context.Context, s *rig.Stage, _ report.Sample) error {
			return errors.Join(expectQueued(s.Job, "", 0), expectQueued(s.Job, destSuffix, int64(queueLength(s.Job))))
		},
	})
}

func shovelDefinition(j rig.Job) shovel.Definition {
	return shovel.Definition{
		SrcURI: []string{j.AMQPURL}, SrcQueue: j.Name, DestURI: []string{j.AMQPURL}, DestQueue: j.Name + destSuffix,
		AckMode: shovel.OnConfirm, SrcPrefetchCount: queueWindow, SrcDeleteAfter: shovel.DeleteAfter(fmt.Sprint(queueLength(j))),
	}
}

// timedMove measures from the first message that is seen at the destination, which
// leaves out each contender's own way of starting.
func timedMove(move func(context.Context, rig.Job) error) work {
	return func(ctx context.Context, j rig.Job, m *meter) error {
		return withChannel(j, func(ch *amqp.Channel) error {
			group, ctx := errgroup.WithContext(ctx)
			group.Go(func() error { return move(ctx, j) })
			group.Go(func() error {
				var first, now int64
				for total := int64(queueLength(j)); now < total; time.Sleep(shovelPoll) {
					var err error
					if now, err = queued(ch, j.Name+destSuffix); err != nil || ctx.Err() != nil {
						return errors.Join(err, ctx.Err())
					}
					if first == 0 && now > 0 {
						first = min(now, total-1) // A smoke run can be over between two looks.
						m.start()
					}
					if now >= total {
						m.stop(now - first)
					}
				}
				return nil
			})
			return group.Wait()
		})
	}
}

func moveWithWarren(ctx context.Context, j rig.Job) error {
	s, err := shovel.New(j.Name, shovelDefinition(j), shovel.Options{})
	if err != nil {
		return err
	}
	return s.Run(ctx)
}

// moveBare has a connection at each end, and acknowledges the newest confirmed
// message whenever it would otherwise wait.
func moveBare(ctx context.Context, j rig.Job) error {
	return withChannel(j, func(src *amqp.Channel) error {
		return withChannel(j, func(dest *amqp.Channel) error {
			if err := errors.Join(src.Qos(queueWindow, 0, false), dest.Confirm(false)); err != nil {
				return err
			}
			deliveries, err := src.Consume(j.Name, "", false, false, false, false, nil)
			if err != nil {
				return err
			}
			confirms := make(chan *amqp.DeferredConfirmation, queueWindow)
			group, ctx := errgroup.WithContext(ctx)
			group.Go(func() error { return acknowledgeConfirmed(src, confirms) })
			group.Go(func() error {
				defer close(confirms)
				for range queueLength(j) {
					select {
					case d := <-deliveries:
						confirm, err := dest.PublishWithDeferredConfirm("", j.Name+destSuffix, false, false,
							amqp.Publishing{Body: d.Body, DeliveryMode: d.DeliveryMode, Timestamp: d.Timestamp})
						if err != nil {
							return err
						}
						confirms <- confirm
					case <-ctx.Done():
						return ctx.Err()
					}
				}
				return nil
			})
			return group.Wait()
		})
	})
}

// acknowledgeConfirmed relies on both channels numbering their messages from 1.
func acknowledgeConfirmed(src *amqp.Channel, confirms <-chan *amqp.DeferredConfirmation) error {
	var confirmed, acknowledged uint64
	acknowledge := func() error {
		if acknowledged == confirmed {
			return nil
		}
		acknowledged = confirmed
		return src.Ack(confirmed, true)
	}
	for confirm := range confirms {
		if !confirm.Acked() {
			if err := acknowledge(); err != nil || !confirm.Wait() {
				return errors.Join(err, errNacked)
			}
		}
		confirmed = confirm.DeliveryTag
		if len(confirms) == 0 {
			if err := acknowledge(); err != nil {
				return err
			}
		}
	}
	return acknowledge()
}

// moveWithPlugin gives the plugin direct connections, which skip the network and
// are the fastest that it has. It works inside the broker, so it has no CPU figure.
func moveWithPlugin(ctx context.Context, j rig.Job, m *meter) error {
	uri, err := amqp.ParseURI(j.AMQPURL)
	if err != nil || j.ManagementURL == "" {
		return errors.New("the plugin needs --amqp-url and --management-url")
	}
	def, vhost := shovelDefinition(j), url.PathEscape(uri.Vhost)
	def.SrcURI, def.DestURI = []string{"amqp:///" + vhost}, []string{"amqp:///" + vhost}
	body, err := json.Marshal(map[string]shovel.Definition{"value": def})
	if err != nil {
		return err
	}
	call := func(ctx context.Context, method string, body []byte) (status int, err error) {
		req, err := http.NewRequestWithContext(ctx, method, j.ManagementURL+"/api/parameters/shovel/"+vhost+"/"+j.Name, bytes.NewReader(body))
		if err != nil {
			return 0, err
		}
		resp, err := http.DefaultClient.Do(req)
		if err != nil {
			return 0, err
		}
		return resp.StatusCode, resp.Body.Close()
	}
	defer func() { _, _ = call(context.WithoutCancel(ctx), http.MethodDelete, nil) }() // After a failure; otherwise it deletes itself.
	m.external = &usage{}
	return timedMove(func(ctx context.Context, _ rig.Job) error {
		status, err := call(ctx, http.MethodPut, body)
		if err == nil && status != http.StatusCreated {
			return fmt.Errorf("the management API answered %d: are rabbitmq_shovel and rabbitmq_shovel_management enabled?", status)
		}
		for ; err == nil && status != http.StatusNotFound; status, err = call(ctx, http.MethodGet, nil) {
			time.Sleep(25 * shovelPoll)
		}
		return err
	})(ctx, j, m)
}
