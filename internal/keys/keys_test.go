package keys_test

import (
	"testing"

	"github.com/warren/warren/internal/keys"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/superstream"
)

func sample(tb testing.TB) *superstream.Delivery {
	tb.Helper()
	d, err := superstream.NewDelivery("p", 0, superstream.Message{Body: []byte(`{"customer":{"id":7}}`), Properties: &superstream.Properties{
		Headers:     map[string]any{"account": "acme", "n": int32(-3), "empty": "", "list": []any{"a"}},
		Annotations: map[string]any{"x-tenant": "north", "x-routing-key": "eu", "x-basic-app-id": "till"},
		MessageID:   superstream.UUID{0: 0xab, 15: 1}, GroupID: "g",
	}})
	if err != nil {
		tb.Fatal(err)
	}
	return d
}

func TestFindsAKeyInEachPlace(t *testing.T) {
	for place, want := range map[string]string{
		"header:account": "acme", "Header: n": "-3", "header:empty": "", "header:x-tenant": "north", "routing_key": "eu",
		"property:message-id": "ab000000-0000-0000-0000-000000000001", "property:GROUP_ID": "g", "property:app-id": "till", "field:customer.id": "7",
	} {
		find, err := keys.Parse(place)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := find(sample(t)); got != want || err != nil {
			t.Errorf("%s gives %q and %v, want %q", place, got, err, want)
		}
	}
}

func TestSaysWhyThereIsNoKey(t *testing.T) {
	for place, want := range map[string]string{
		"account": "header:NAME", "header:": "header:NAME", "property:colour": "correlation-id", "field:a..b": "malformed",
		"header:Account": "missing", "header:list": "not text", "property:subject": "missing", "field:customer": "an object",
	} {
		find, err := keys.Parse(place)
		if err == nil {
			_, err = find(sample(t))
		}
		testutil.Fails(t, err, nil, want)
	}
}

func FuzzParse(f *testing.F) {
	f.Add("field:customer.id")
	f.Add("header:account")
	f.Fuzz(func(t *testing.T, place string) {
		if find, err := keys.Parse(place); err == nil {
			if key, err := find(sample(t)); err != nil && key != "" {
				t.Fatalf("both the key %q and the error %v", key, err)
			}
		}
	})
}
