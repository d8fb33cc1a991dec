package queues

import (
	"cmp"
	"reflect"
	"strings"
	"time"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/queue"
)

// declareKeys are a config file's declare section, which is about one queue.
type declareKeys struct {
	Mode      queue.DeclareMode `json:"mode" enum:"none,declare,missing,passive"`
	Queue     queueKeys         `json:"queue"`
	Exchanges []exchangeKeys    `json:"exchanges"`
	Bindings  []bindingKeys     `json:"bindings"`
}

type queueKeys struct {
	Type                 queue.Type     `json:"type" enum:"classic,quorum"`
	Durable              *bool          `json:"durable"`
	Exclusive            bool           `json:"exclusive"`
	AutoDelete           bool           `json:"auto_delete"`
	DeadLetterExchange   string         `json:"dead_letter_exchange"`
	DeadLetterRoutingKey string         `json:"dead_letter_routing_key"`
	MessageTTL           time.Duration  `json:"message_ttl"`
	Expires              time.Duration  `json:"expires"`
	MaxLength            int64          `json:"max_length"`
	MaxBytes             int64          `json:"max_bytes"`
	Overflow             queue.Overflow `json:"overflow" enum:"drop-head,reject-publish,reject-publish-dlx"`
	MaxPriority          int            `json:"max_priority"`
	DeliveryLimit        int            `json:"delivery_limit"`
	SingleActiveConsumer bool           `json:"single_active_consumer"`
	Arguments            queue.Table    `json:"arguments"`
}

type exchangeKeys struct {
	Name              string      `json:"name"`
	Type              string      `json:"type"`
	Durable           *bool       `json:"durable"`
	AutoDelete        bool        `json:"auto_delete"`
	Internal          bool        `json:"internal"`
	AlternateExchange string      `json:"alternate_exchange"`
	Arguments         queue.Table `json:"arguments"`
}

type bindingKeys struct {
	Exchange  string      `json:"exchange"`
	Keys      []string    `json:"keys"`
	Arguments queue.Table `json:"arguments"`
}

// topology declares nothing if the section is absent.
func (k *declareKeys) topology(name string) queue.Topology {
	if k == nil {
		return queue.Topology{}
	}
	q := k.Queue
	t := queue.Topology{Mode: cmp.Or(k.Mode, queue.DeclareAll)}
	if name != "" || !reflect.ValueOf(q).IsZero() {
		t.Queues = []queue.Queue{{
			Name: name, Type: q.Type, Transient: cli.Off(q.Durable), Exclusive: q.Exclusive, AutoDelete: q.AutoDelete,
			DeadLetterExchange: q.DeadLetterExchange, DeadLetterRoutingKey: q.DeadLetterRoutingKey,
			MessageTTL: q.MessageTTL, Expires: q.Expires, MaxLength: q.MaxLength, MaxBytes: q.MaxBytes, Overflow: q.Overflow,
			MaxPriority: q.MaxPriority, DeliveryLimit: q.DeliveryLimit, SingleActiveConsumer: q.SingleActiveConsumer, Arguments: q.Arguments,
		}}
	}
	for _, e := range k.Exchanges {
		t.Exchanges = append(t.Exchanges, queue.Exchange{
			Name: e.Name, Type: queue.ExchangeType(strings.ToLower(e.Type)), Transient: cli.Off(e.Durable), AutoDelete: e.AutoDelete,
			Internal: e.Internal, AlternateExchange: e.AlternateExchange, Arguments: e.Arguments,
		})
	}
	for _, b := range k.Bindings {
		t.Bindings = append(t.Bindings, queue.Binding{Exchange: b.Exchange, Queue: name, Keys: b.Keys, Arguments: b.Arguments})
	}
	return t
}
