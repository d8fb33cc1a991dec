package broker

import (
	"bytes"
	"regexp"
	"slices"

	"github.com/warren/warren/internal/wire"
)

// Account has a user's permissions. A nil pattern allows nothing.
type Account struct{ Configure, Write, Read *regexp.Regexp }

// AddUser restricts a user. Any other may do everything.
func (b *Broker) AddUser(name string, account Account) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.accounts[name] = &account
}

// logIn takes the user's name from a SASL PLAIN response.
func (c *conn) logIn(q request) {
	q.Text()
	var response []byte
	for range q.Uint32() {
		if q.exhausted() {
			break
		}
		response = append(response, q.Uint8())
	}
	if fields := bytes.Split(response, []byte{0}); len(fields) == 3 {
		c.account = c.b.accounts[string(fields[1])]
	}
}

func allows(pattern *regexp.Regexp, names ...string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return pattern == nil || !pattern.MatchString(name) })
}

func (c *conn) mayConfigure(names ...string) bool {
	return c.account == nil || allows(c.account.Configure, names...)
}

func (c *conn) mayWrite(names ...string) bool {
	return c.account == nil || allows(c.account.Write, names...)
}

func (c *conn) mayRead(names ...string) bool {
	return c.account == nil || allows(c.account.Read, names...)
}

func (c *conn) maySee(names ...string) bool {
	return !slices.ContainsFunc(names, func(name string) bool { return !c.mayRead(name) && !c.mayWrite(name) })
}

// mayManage is for creating or deleting a super stream, which also binds or unbinds its partitions.
func (c *conn) mayManage(name string, partitions []string) bool {
	return c.mayConfigure(name) && c.mayRead(name) && c.mayConfigure(partitions...) && c.mayWrite(partitions...)
}

// find looks a stream up if the user may. A refusal does not say whether it exists.
func (c *conn) find(name string, may func(...string) bool) (*stream, wire.Code) {
	if !may(name) {
		return nil, wire.AccessRefused
	}
	return c.b.find(name)
}
