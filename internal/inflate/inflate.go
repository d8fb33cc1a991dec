// Package inflate undoes a message's content encoding, for whatever reads its body.
package inflate

import (
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"fmt"
	"io"
	"strings"

	"github.com/warren/warren/codec"
	"github.com/warren/warren/superstream"
)

// Limit is the most bytes that a body may inflate to.
const Limit = 64 << 20

func isGzip(body []byte) bool { return len(body) > 2 && body[0] == 0x1f && body[1] == 0x8b }

func isZlib(body []byte) bool {
	return len(body) > 2 && body[0]&0x8f == 8 && (int(body[0])<<8|int(body[1]))%31 == 0
}

// Body inflates a body whose content encoding is gzip or deflate. Any other is returned as
// it is, and so is one that something on its way has inflated already.
func Body(body []byte, encoding string) ([]byte, error) {
	if encoding == "" {
		return body, nil
	}
	// Spring AMQP puts the former encoding after its own, as in "gzip, UTF-8" or "gzip:UTF-8".
	name, _, _ := strings.Cut(strings.ReplaceAll(strings.ToLower(encoding), ":", ","), ",")
	var (
		r   io.Reader
		err error
	)
	switch name = strings.TrimSpace(name); {
	case (name == "gzip" || name == "x-gzip") && isGzip(body):
		r, err = gzip.NewReader(bytes.NewReader(body))
	case name == "deflate" && isZlib(body):
		r, err = zlib.NewReader(bytes.NewReader(body))
	default:
		return body, nil
	}
	if err == nil {
		body, err = io.ReadAll(io.LimitReader(r, Limit+1))
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("its content encoding is %s, and its body does not inflate: %w", name, err)
	case len(body) > Limit:
		return nil, fmt.Errorf("its %s body inflates to more than the limit of %d MiB: send smaller messages", name, Limit>>20)
	}
	return body, nil
}

// Delivery is [Body] for a stream's message. Its properties are decoded only if the body
// begins as a compressed one does.
func Delivery(d *superstream.Delivery) ([]byte, error) {
	if !isGzip(d.Body) && !isZlib(d.Body) {
		return d.Body, nil
	}
	p, err := d.Properties()
	if err != nil {
		return d.Body, nil // The body may still be of use.
	}
	return Body(d.Body, p.ContentEncoding)
}

// Wanted reports whether a codec is given inflated bodies. All are but [codec.Bytes].
func Wanted[T any](c codec.Codec[T]) bool { return c.ContentType() != codec.Bytes().ContentType() }

// Decoder returns a function that decodes a stream's message with c.
func Decoder[T any](c codec.Codec[T]) func(*superstream.Delivery) (T, error) {
	wanted := Wanted(c)
	return func(d *superstream.Delivery) (v T, err error) {
		body := d.Body
		if wanted {
			if body, err = Delivery(d); err != nil {
				return v, err
			}
		}
		return c.Decode(body)
	}
}
