// Package amqptest sets up and observes a broker with bare amqp091-go and the
// management API, so that tests do not judge Warren by Warren.
package amqptest

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/internal/testutil"
)

// A Client fails its test on any error. It reconnects after a restart.
type Client struct {
	// URL is the AMQP URL that it uses.
	URL string

	tb         testing.TB
	management string
	vhost      string
	conn       *amqp.Connection
	ch         *amqp.Channel
}

// New returns a client of one of the broker's nodes.
func New(tb testing.TB, b *brokertest.Broker, node int) *Client {
	c := &Client{URL: b.Node(node).AMQPURL(), tb: tb, management: b.Node(node).ManagementURL(), vhost: b.VHost()}
	tb.Cleanup(func() {
		if c.conn != nil {
			_ = c.conn.Close()
		}
	})
	return c
}

// Must fails the test if err is not nil.
func (c *Client) Must(err error) {
	c.tb.Helper()
	if err != nil {
		c.tb.Fatal(err)
	}
}

// Channel returns an open channel in confirm mode.
func (c *Client) Channel() *amqp.Channel {
	c.tb.Helper()
	var err error
	if c.conn == nil || c.conn.IsClosed() {
		c.conn, err = amqp.Dial(c.URL)
		c.Must(err)
	}
	if c.ch == nil || c.ch.IsClosed() {
		c.ch, err = c.conn.Channel()
		c.Must(err)
		c.Must(c.ch.Confirm(false))
	}
	return c.ch
}

// Queue declares a durable queue.
func (c *Client) Queue(name string, args amqp.Table) {
	c.tb.Helper()
	_, err := c.Channel().QueueDeclare(name, true, false, false, false, args)
	c.Must(err)
}

// Bind binds a queue to an exchange.
func (c *Client) Bind(queue, exchange, key string) {
	c.tb.Helper()
	c.Must(c.Channel().QueueBind(queue, key, exchange, false, nil))
}

// Delete deletes a queue.
func (c *Client) Delete(name string) {
	c.tb.Helper()
	_, err := c.Channel().QueueDelete(name, false, false, false)
	c.Must(err)
}

// Publish sends messages and waits for their confirms.
func (c *Client) Publish(exchange, key string, messages ...amqp.Publishing) {
	c.tb.Helper()
	ch := c.Channel()
	confirms := make([]*amqp.DeferredConfirmation, len(messages))
	for i, m := range messages {
		var err error
		confirms[i], err = ch.PublishWithDeferredConfirm(exchange, key, false, false, m)
		c.Must(err)
		if i >= 1000 {
			confirms[i-1000].Wait()
		}
	}
	for i, confirm := range confirms {
		if !confirm.Wait() {
			c.tb.Fatalf("message %d to %q was not confirmed", i, key)
		}
	}
}

// Put sends persistent messages to a queue, each with its body as its id.
func (c *Client) Put(queue string, bodies ...string) {
	c.tb.Helper()
	messages := make([]amqp.Publishing, len(bodies))
	for i, body := range bodies {
		messages[i] = amqp.Publishing{Body: []byte(body), MessageId: body, DeliveryMode: amqp.Persistent}
	}
	c.Publish("", queue, messages...)
}

// Numbers returns "0" to n-1.
func Numbers(n int) []string {
	all := make([]string, n)
	for i := range all {
		all[i] = strconv.Itoa(i)
	}
	return all
}

// Inspect returns a queue's counts, and whether it exists.
func (c *Client) Inspect(queue string) (amqp.Queue, bool) {
	c.tb.Helper()
	q, err := c.Channel().QueueDeclarePassive(queue, false, false, false, false, nil)
	return q, err == nil
}

// Ready returns how many messages wait in a queue, or -1 if it is missing.
func (c *Client) Ready(queue string) int {
	c.tb.Helper()
	if q, ok := c.Inspect(queue); ok {
		return q.Messages
	}
	return -1
}

// WaitReady waits until exactly n messages wait in a queue.
func (c *Client) WaitReady(queue string, n int) {
	c.tb.Helper()
	testutil.Eventually(c.tb, fmt.Sprintf("%d ready messages in %s", n, queue), func() bool { return c.Ready(queue) == n })
}

// WaitConsumers waits until a queue has exactly n consumers.
func (c *Client) WaitConsumers(queue string, n int) {
	c.tb.Helper()
	testutil.Eventually(c.tb, fmt.Sprintf("%d consumers on %s", n, queue), func() bool {
		q, ok := c.Inspect(queue)
		return ok && q.Consumers == n
	})
}

// Get waits for a queue's next message and removes it.
func (c *Client) Get(queue string) (d amqp.Delivery) {
	c.tb.Helper()
	testutil.Eventually(c.tb, "a message in "+queue, func() (ok bool) {
		var err error
		d, ok, err = c.Channel().Get(queue, true)
		c.Must(err)
		return ok
	})
	return d
}

// Drain removes the messages that wait in a queue, and returns their bodies.
func (c *Client) Drain(queue string) []string {
	c.tb.Helper()
	bodies := make([]string, c.Ready(queue))
	deliveries, err := c.Channel().Consume(queue, "drain", true, false, false, false, nil)
	c.Must(err)
	for i := range bodies {
		bodies[i] = string((<-deliveries).Body)
	}
	c.Must(c.ch.Cancel("drain", false))
	return bodies
}

// API calls the management API and returns the status. In path, {vhost} stands
// for the virtual host. Either of in and out may be nil.
func (c *Client) API(method, path string, in, out any) int {
	c.tb.Helper()
	var body io.Reader
	if in != nil {
		data, err := json.Marshal(in)
		c.Must(err)
		body = bytes.NewReader(data)
	}
	path = strings.ReplaceAll(path, "{vhost}", url.PathEscape(c.vhost))
	req, err := http.NewRequestWithContext(c.tb.Context(), method, c.management+"/api/"+path, body)
	c.Must(err)
	req.Close = true
	resp, err := http.DefaultClient.Do(req)
	c.Must(err)
	defer resp.Body.Close()
	if out != nil && resp.StatusCode == http.StatusOK {
		c.Must(json.NewDecoder(resp.Body).Decode(out))
	}
	return resp.StatusCode
}

// Proxy returns a proxy to the client's node, and the URL that goes through it.
func (c *Client) Proxy() (*brokertest.Proxy, string) {
	c.tb.Helper()
	u, err := url.Parse(c.URL)
	c.Must(err)
	p, err := brokertest.NewProxy(u.Host)
	c.Must(err)
	c.tb.Cleanup(func() { _ = p.Close() })
	return p, p.URL(c.URL)
}

// Permit sets the permissions of a user on the client's virtual host, or with no
// patterns takes the virtual host away. They are configure, write and read.
func (c *Client) Permit(user string, patterns ...string) {
	c.tb.Helper()
	if len(patterns) == 0 {
		c.API(http.MethodDelete, "permissions/{vhost}/"+user, nil, nil)
		return
	}
	c.API(http.MethodPut, "permissions/{vhost}/"+user, map[string]string{"configure": patterns[0], "write": patterns[1], "read": patterns[2]}, nil)
}
