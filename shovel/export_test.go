package shovel_test

import (
	"strings"
	"testing"

	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/shovel"
)

const export = `{"rabbit_version":"4.2.5","users":[{"name":"${not a variable"}],"parameters":[
{"component":"federation-upstream","name":"up","vhost":"/","value":{"uri":"amqp://h"}},
{"component":"shovel","name":"a","vhost":"/","value":{"src-uri":"amqp://","src-queue":"q","src-queue-args":[],"dest-uri":["amqp://far"],"dest-queue":"q"}},
{"component":"shovel","name":"a","vhost":"v","value":{"src-uri":"amqp:///v%2F1","src-queue":"q","dest-uri":"amqp://far","dest-queue":"r"}}]}`

func TestAnExportGivesItsShovels(t *testing.T) {
	const local = "amqps://me:s3cret@near:5671/other"
	got, err := shovel.ParseExport([]byte(export), local)
	if err != nil || len(got) != 2 {
		t.Fatalf("got %v, %v", got, err)
	}
	testutil.Equal(t, append(got["a@/"].SrcURI, got["a@v"].SrcURI[0], got["a@v"].DestURI[0]), "amqps://me:s3cret@near:5671", "amqps://me:s3cret@near:5671/v%2F1", "amqp://far")
	for text, mention := range map[string]string{
		`{"parameters":[]}`: "no shovel",
		strings.Replace(export, `"shovel"`, `"Shovel"`, 1):                   `component is "Shovel"`,
		strings.Replace(export, `"dest-queue":"r"`, `"dest-address":"r"`, 1): "line 4",
		strings.Replace(export, `"vhost":"v"`, `"vhost":"/"`, 1):             "twice",
	} {
		_, err := shovel.ParseExport([]byte(text), local)
		testutil.Fails(t, err, shovel.ErrConfig, mention)
	}
}

func FuzzParseExport(f *testing.F) {
	f.Add([]byte(export))
	f.Fuzz(func(t *testing.T, data []byte) {
		definitions, _ := shovel.ParseExport(data, "amqp://near")
		for name, d := range definitions {
			if err := d.Validate(); err != nil {
				t.Errorf("%q is returned, and is not valid: %v", name, err)
			}
		}
	})
}
