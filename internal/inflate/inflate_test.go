package inflate_test

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"io"
	"testing"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/internal/inflate"
	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/superstream"
)

func compress[W io.WriteCloser](open func(io.Writer) W, body []byte) []byte {
	var out bytes.Buffer
	w := open(&out)
	_, _ = w.Write(body)
	_ = w.Close()
	return out.Bytes()
}

func TestBodiesAreInflatedByTheirEncoding(t *testing.T) {
	text := []byte("text")
	gzipped := compress(gzip.NewWriter, text)
	for _, c := range []struct {
		encoding   string
		body, want []byte
	}{
		{"gzip", gzipped, text}, {"GZIP, UTF-8", gzipped, text}, {"gzip:UTF-8", gzipped, text}, {"deflate", compress(zlib.NewWriter, text), text},
		{"gzip", text, text}, {"", gzipped, gzipped}, {"utf-8", gzipped, gzipped},
	} {
		d, err := superstream.NewDelivery("", 0, superstream.Message{Body: c.body, Properties: &superstream.Properties{ContentEncoding: c.encoding}})
		if err != nil {
			t.Fatal(err)
		}
		if got, err := inflate.Decoder(codec.String())(d); err != nil || got != string(c.want) {
			t.Errorf("%q gave %q, %v", c.encoding, got, err)
		}
		if got, err := inflate.Decoder(codec.Bytes())(d); err != nil || !bytes.Equal(got, c.body) {
			t.Errorf("%q gave the bytes %q, %v", c.encoding, got, err)
		}
	}
}

func TestDamagedAndHugeBodiesAreRefused(t *testing.T) {
	mebibyte := compress(gzip.NewWriter, make([]byte, 1<<20))
	_, err := inflate.Body(mebibyte[:len(mebibyte)-4], "gzip")
	testutil.Fails(t, err, nil, "does not inflate")
	_, err = inflate.Body(bytes.Repeat(mebibyte, 65), "gzip")
	testutil.Fails(t, err, nil, "64 MiB")
}
