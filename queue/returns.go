package queue

import (
	"hash/maphash"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A fingerprint recognizes a returned message, which carries no sequence number.
type fingerprint struct {
	content uint64 // what the broker never alters
	details uint64 // headers and properties, which an interceptor might
}

var fingerprintSeed = maphash.MakeSeed()

func hashOf[T comparable](v T) uint64 { return maphash.Comparable(fingerprintSeed, v) }

func fingerprintOf(m *Message) fingerprint {
	f := fingerprint{
		content: maphash.Bytes(fingerprintSeed, m.Body) + hashOf([...]string{m.Exchange, m.RoutingKey, m.MessageID, m.CorrelationID}),
		details: hashOf([...]string{m.ContentType, m.ContentEncoding, m.ReplyTo, m.Type, m.AppID}) + uint64(m.Priority),
	}
	for name, v := range m.Headers {
		if name != "timestamp_in_ms" && name != "x-routed-by" { // The broker's own interceptors add these.
			f.details += hashField(name, v)
		}
	}
	return f
}

func hashField(name string, value any) uint64 {
	var sum uint64
	switch v := value.(type) {
	case []byte:
		sum = maphash.Bytes(fingerprintSeed, v)
	case time.Time:
		sum = hashOf(v.Unix())
	case Table:
		for name, field := range v {
			sum += hashField(name, field)
		}
	case []any:
		for _, elem := range v {
			sum = sum*31 + hashField("", elem)
		}
	default:
		sum = hashOf(v)
	}
	return hashOf([...]uint64{hashOf(name), sum})
}

// markReturned fails the oldest message that is just like the returned one;
// among identical messages it does not matter which. If the broker altered it,
// every message that it could have been fails: a false failure is safe, and a
// false success is not.
func markReturned(pending []*inFlight, r *amqp.Return) {
	returned := fingerprintOf(&Message{Exchange: r.Exchange, RoutingKey: r.RoutingKey, Body: r.Body, Properties: Properties{
		Headers: r.Headers, ContentType: r.ContentType, ContentEncoding: r.ContentEncoding, Priority: r.Priority,
		CorrelationID: r.CorrelationId, ReplyTo: r.ReplyTo, MessageID: r.MessageId, Type: r.Type, AppID: r.AppId,
	}})
	for _, f := range pending {
		if f.returned == nil && f.print == returned {
			f.returned = unroutable(r)
			return
		}
	}
	for _, f := range pending {
		if f.returned == nil && f.print.content == returned.content {
			f.returned = unroutable(r)
		}
	}
}
