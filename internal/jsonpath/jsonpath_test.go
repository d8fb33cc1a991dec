package jsonpath

import (
	"strings"
	"testing"
)

const document = "\xef\xbb\xbf" + `{"id":9007199254740993,"price":1.50,"a.b":"dot","ok":true,"nil":null,"ID2":"x","Dup":"upper","dup":"lower",
"c":{"name":"\u00e9\n"},"items":[{"sku":"s0"},{"sku":"s1"}]}`

func TestLookup(t *testing.T) {
	for path, want := range map[string]string{
		"id": "9007199254740993", "price": "1.50", `a\.b`: "dot", "ok": "true", "id2": "x", "Dup": "upper", "dup": "lower",
		"c.name": "é\n", "$.c.name": "é\n", ".id": "9007199254740993", "items[1].sku": "s1", "items.0.sku": "s0",
	} {
		p, err := Parse(path)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := p.Lookup([]byte(document)); err != nil || got != want {
			t.Errorf("%s = %q, %v; want %q", path, got, err, want)
		}
	}
}

func TestLookupErrors(t *testing.T) {
	for _, c := range []struct{ path, doc, want string }{
		{"nope", document, `"nope" is missing`},
		{"nil", document, "it is null"},
		{"c", document, "is an object"},
		{"items[2].sku", document, "is missing"},
		{"id.x", document, "is missing"},
		{"id", `{"id":1`, "not valid JSON"},
		{"id", "{\"id\":\"\xff\"}", "UTF-8"},
		{"id", strings.Repeat("[", 1<<20), "max depth"},
	} {
		p, _ := Parse(c.path)
		if _, err := p.Lookup([]byte(c.doc)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.path, err, c.want)
		}
	}
	for _, path := range []string{"", "a..b", "a.", "a[x]", "a[1", "a[1]b"} {
		if _, err := Parse(path); err == nil {
			t.Errorf("Parse(%q) succeeded", path)
		}
	}
}

func FuzzLookup(f *testing.F) {
	f.Add("items[1].sku", []byte(document))
	f.Fuzz(func(t *testing.T, path string, doc []byte) {
		p, err := Parse(path)
		if err != nil {
			return
		}
		if got, err := p.Lookup(doc); err != nil && got != "" {
			t.Fatalf("both %q and %v", got, err)
		}
	})
}
