package amqpconn

import (
	"errors"
	"net"
	"strings"
	"testing"
)

func TestAnUnescapedPasswordNeverShows(t *testing.T) {
	for _, password := range []string{"a@b/s3cret", "a@s3cret/ x", "a@b?s3cret", "a@b?s3cret=1", "1/s3cret", "a@b#s3cret"} {
		if e, err := ParseURL("amqp://u:" + password + "@h/v"); err == nil || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%s: got %s, %v", password, e, err)
		}
	}
	e, err := ParseURL("amqps://u:a@b@h/v%40w?cacertfile=/home/a@b/ca.pem")
	if err != nil || e.Password != "a@b" || e.VHost != "v@w" || e.CAFile != "/home/a@b/ca.pem" {
		t.Errorf("got %#v, %v", e, err)
	}
}

// brokenWrites is a connection that can still be read, but not written.
type brokenWrites struct{ net.Conn }

func (brokenWrites) Write([]byte) (int, error) { return 0, errors.New("broken pipe") }

// amqp091-go must learn of a failure on its reading goroutine alone: an error from
// Write has it close the listeners on another, while that one may be sending to them.
func TestAFailedWriteShowsOnlyInRead(t *testing.T) {
	ours, theirs := net.Pipe()
	defer theirs.Close()
	s := newSocket(brokenWrites{ours})
	if _, err := s.Write([]byte("first")); err != nil {
		t.Fatal(err)
	}
	s.writeLoop() // It returns at the failure.

	if n, err := s.Write(make([]byte, writeLimit)); n != writeLimit || err != nil {
		t.Errorf("Write returned %d, %v", n, err)
	}
	if len(s.backlog) > 0 {
		t.Errorf("%d bytes are kept, and will never be sent", len(s.backlog))
	}
	if _, err := s.Read(make([]byte, 1)); err == nil {
		t.Error("Read did not fail")
	}
}
