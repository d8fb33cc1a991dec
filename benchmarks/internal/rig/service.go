package rig

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"strings"

	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/amqp"
	"github.com/rabbitmq/rabbitmq-stream-go-client/pkg/stream"

	"github.com/warren/warren/codec/fastjson"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

// Order is a service's message. It is about 500 bytes of JSON.
type Order struct {
	// Due is when the order was to be sent, in nanoseconds, or 0 if it is not timed.
	Due      int64   `json:"due"`
	ID       uint64  `json:"id"`
	Customer string  `json:"customer"`
	Status   string  `json:"status"`
	Currency string  `json:"currency"`
	Total    float64 `json:"total"`
	Address  string  `json:"address"`
	Note     string  `json:"note"`
	Lines    []Line  `json:"lines"`
}

// Line is a part of an Order.
type Line struct {
	SKU      string  `json:"sku"`
	Quantity int     `json:"quantity"`
	Price    float64 `json:"price"`
}

// MakeOrders returns a power of two of different orders.
func MakeOrders() []Order {
	random := rand.New(rand.NewPCG(3, 4))
	orders := make([]Order, 1024)
	for i := range orders {
		o := Order{
			ID: random.Uint64() >> 12, Customer: fmt.Sprint("c-", i), Status: "paid", Currency: "EUR", Total: float64(random.IntN(1e6)) / 100,
			Address: fmt.Sprint(random.IntN(900), " Analytical Engine Road, Marylebone, London W1U 4EG"),
			Note:    strings.Repeat("Leave it with the porter if nobody is in. ", 3),
		}
		for range 3 {
			o.Lines = append(o.Lines, Line{fmt.Sprint("sku-", 1e6+random.IntN(1e6)), 1 + random.IntN(9), float64(random.IntN(1e5)) / 100})
		}
		orders[i] = o
	}
	return orders
}

// Tenant is the header that each order's handler reads.
const (
	Tenant       = "acme-europe"
	tenantHeader = "tenant"
)

func orderHeaders(o *Order) map[string]any {
	return map[string]any{tenantHeader: Tenant, "type": "order.placed", "attempt": int64(o.ID % 4)}
}

// OrderSender encodes orders, and sends each with its key and three headers.
type OrderSender interface {
	SendOrder(ctx context.Context, o *Order) error
	Flush(ctx context.Context) error
}

type warrenOrders struct {
	*producer.Producer
	typed *producer.Typed[*Order]
}

// OrderProducer implements [Client].
func (w Warren) OrderProducer(ctx context.Context, stream string) (OrderSender, error) {
	p, err := producer.New(ctx, w.Cluster, producer.Config{Stream: stream})
	if err != nil {
		return nil, err
	}
	return warrenOrders{p, producer.NewTyped(p, fastjson.New[*Order]())}, nil
}

func (s warrenOrders) SendOrder(ctx context.Context, o *Order) error {
	msg, err := s.typed.Message(o.Customer, o)
	if err != nil {
		return err
	}
	msg.Properties.Headers = orderHeaders(o)
	return s.Send(ctx, msg)
}

// ConsumeOrders implements [Client].
func (w Warren) ConsumeOrders(ctx context.Context, stream, group string, handle func(partition, tenant string, o *Order)) error {
	c, err := consumer.New(w.Cluster, consumer.Config{Stream: stream, Group: group})
	if err != nil {
		return err
	}
	return c.Run(ctx, consumer.Decode(fastjson.New[Order](), func(_ context.Context, o Order, d *superstream.Delivery) error {
		properties, err := d.Properties()
		if err != nil {
			return err
		}
		tenant, _ := properties.Headers[tenantHeader].(string)
		handle(d.Partition, tenant, &o)
		return nil
	}))
}

func (p peer) OrderProducer(_ context.Context, super string) (OrderSender, error) {
	return p.plainProducer(super)
}

func (s *peerSender) SendOrder(_ context.Context, o *Order) error {
	body, err := json.Marshal(o)
	if err != nil {
		return err
	}
	m := amqp.NewMessage(body)
	m.Properties = &amqp.MessageProperties{ContentType: "application/json"}
	m.Annotations = amqp.Annotations{"x-key": o.Customer}
	m.ApplicationProperties = orderHeaders(o)
	s.sent.Add(1)
	return s.producer.Send(&peerMessage{m, o.Customer, nil})
}

func (p peer) ConsumeOrders(ctx context.Context, super, group string, handle func(partition, tenant string, o *Order)) error {
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	err := p.consume(ctx, super, Reading{Group: group}, func(c stream.ConsumerContext, m *amqp.Message) {
		var o Order
		if err := json.Unmarshal(m.GetData(), &o); err != nil {
			stop(err)
			return
		}
		tenant, _ := m.ApplicationProperties[tenantHeader].(string)
		handle(c.Consumer.GetStreamName(), tenant, &o)
	})
	if cause := context.Cause(ctx); !errors.Is(cause, ctx.Err()) {
		return cause
	}
	return err
}
