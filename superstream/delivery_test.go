package superstream_test

import (
	"bytes"
	"fmt"
	"log"
	"testing"

	"github.com/warren/warren/internal/testutil/streamtest"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/superstream"
)

func ExampleNewDelivery() {
	d, err := superstream.NewDelivery("invoices-0", 41, superstream.Message{Key: "customer-7", Body: []byte(`{"total":12}`)})
	if err != nil {
		log.Fatal(err)
	}
	key, _ := d.Key()
	fmt.Println(key, d.Offset, string(d.Body))
	// Output: customer-7 41 {"total":12}
}

func TestANewDeliveryIsWhatAConsumerGets(t *testing.T) {
	messages := []superstream.Message{
		{},
		{HasKey: true, Body: []byte("empty key")},
		{Key: "客户", FilterValue: "eu", Body: bytes.Repeat([]byte("x"), 300)},
		{Key: "k", Body: []byte("b"), Properties: &superstream.Properties{Subject: "s", Headers: map[string]any{"n": int64(1)}}},
	}
	streamtest.Fake(t, 1, func(e *streamtest.Env) {
		e.Declare("s", 0)
		p := e.Producer(producer.Config{Stream: "s"})
		for _, msg := range messages {
			e.Must(p.SendWait(e.Ctx, msg))
		}
		stored := e.Stored("s").All()
		for i, msg := range messages {
			made, err := superstream.NewDelivery("s", int64(i), msg)
			e.Must(err)
			if want := stored[i]; made.Partition != want.Partition || made.Offset != want.Offset || !bytes.Equal(made.Raw, want.Raw) || !bytes.Equal(made.Body, want.Body) {
				e.T.Errorf("made %+v, and a consumer got %+v", made, want)
			}
		}
	})
}

func TestNewDeliveryRefusesPropertiesThatCannotBeSent(t *testing.T) {
	_, err := superstream.NewDelivery("s", 0, superstream.Message{Properties: &superstream.Properties{Headers: map[string]any{"c": make(chan int)}}})
	streamtest.Fails(t, err, nil, "cannot be sent")
}
