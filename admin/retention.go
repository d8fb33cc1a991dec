package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/warren/warren/internal/errs"
	"github.com/warren/warren/internal/retry"
	"github.com/warren/warren/topology"
)

const (
	policyPrefix = "warren-retention-"
	// policyWait is how long a policy may take to show on a stream's partitions.
	policyWait = 20 * time.Second
)

// Retention bounds what each partition keeps. A field that is zero sets no bound.
type Retention struct {
	MaxAge   time.Duration
	MaxBytes int64
	// SegmentBytes is the size of the files that retention removes whole, or zero for
	// the broker's default of 500 MB.
	SegmentBytes int64
}

// under returns r with what a policy or a stream's arguments set in its place.
func (r Retention) under(settings map[string]any, prefix string) Retention {
	age, _ := settings[prefix+"max-age"].(string)
	return Retention{
		MaxAge:       cmp.Or(parseAge(age), r.MaxAge),
		MaxBytes:     cmp.Or(number(settings[prefix+"max-length-bytes"]), r.MaxBytes),
		SegmentBytes: cmp.Or(number(settings[prefix+"stream-max-segment-size-bytes"]), r.SegmentBytes),
	}
}

const day = 24 * time.Hour

var ageUnits = map[byte]time.Duration{'s': time.Second, 'm': time.Minute, 'h': time.Hour, 'D': day, 'M': 30 * day, 'Y': 365 * day}

// parseAge reads an age as the broker writes it, such as 7D, or gives 0.
func parseAge(text string) time.Duration {
	if text == "" {
		return 0
	}
	unit := ageUnits[text[len(text)-1]]
	n, err := strconv.ParseUint(text[:len(text)-1], 10, 63)
	if err != nil || unit == 0 {
		return 0
	}
	return time.Duration(min(n, uint64(math.MaxInt64/unit))) * unit
}

// policy is a RabbitMQ policy. Of those that match a stream, the one with the highest
// priority applies, and the others do nothing to it.
type policy struct {
	Name       string      `json:"name"`
	Pattern    string      `json:"pattern"`
	ApplyTo    string      `json:"apply-to"`
	Priority   int64       `json:"priority"`
	Definition object[any] `json:"definition"`
}

// SetRetention changes MaxAge (in whole seconds) and MaxBytes for every partition of a
// stream, and leaves the one that is zero as it is. SegmentBytes cannot be changed. It
// returns the stream once the change shows; an operator's policy can hold MaxBytes lower.
// Shorter retention removes messages for good, so it refuses a super stream that has a
// [topology.Doubtful] stream. It needs the management API.
//
// A stream's arguments are fixed, so this puts a policy named warren-retention-NAME. That
// takes the place of any policy that applied before, and starts as a copy of it. It covers
// numbered partitions that are added later too; for others, call [Client.ExtendRetention].
// The policy outlives the stream, unless [Client.ResetRetention] removes it.
func (c *Client) SetRetention(ctx context.Context, name string, to Retention) (Stream, error) {
	switch {
	case to.MaxAge < 0 || to.MaxAge%time.Second != 0:
		return Stream{}, errs.Invalid("admin.Retention.MaxAge is %v: use a positive number of whole seconds", to.MaxAge)
	case to.MaxBytes < 0:
		return Stream{}, errs.Invalid("admin.Retention.MaxBytes cannot be negative")
	case to.SegmentBytes != 0:
		return Stream{}, errs.Invalid("admin.Retention.SegmentBytes is set, and a stream keeps the one that it was created with: leave it zero")
	case to == Retention{}:
		return Stream{}, errs.Invalid("admin.Retention is empty: set MaxAge or MaxBytes")
	}
	return c.putPolicy(ctx, name, to)
}

// ExtendRetention gives the partitions that a stream has gained what [Client.SetRetention]
// gave the others. If that was never called, it changes nothing. It returns the stream.
func (c *Client) ExtendRetention(ctx context.Context, name string) (Stream, error) {
	s, err := c.Stream(ctx, name)
	if err != nil || !slices.ContainsFunc(s.Partitions, s.hasOwnPolicy) || !slices.ContainsFunc(s.Partitions, s.lacksOwnPolicy) {
		return s, err
	}
	return c.putPolicy(ctx, name, Retention{})
}

// ResetRetention removes the policy that [Client.SetRetention] put, if there is one. The
// stream need not exist any more.
func (c *Client) ResetRetention(ctx context.Context, name string) error {
	policies, err := get[[]policy](ctx, c, route{"policies", c.vhost}, nil)
	if err != nil || !slices.ContainsFunc(policies, func(p policy) bool { return p.Name == policyPrefix+name }) {
		return err
	}
	_, err = c.do(ctx, http.MethodDelete, route{"policies", c.vhost, policyPrefix + name}, nil, nil)
	return err
}

func (s Stream) hasOwnPolicy(p Partition) bool   { return p.Policy == policyPrefix+s.Name }
func (s Stream) lacksOwnPolicy(p Partition) bool { return !s.hasOwnPolicy(p) }

func (c *Client) putPolicy(ctx context.Context, name string, to Retention) (Stream, error) {
	s, all, err := c.streamAmong(ctx, name)
	if err != nil {
		return Stream{}, err
	}
	if err := c.checkAllPartitions(ctx, name); err != nil {
		return Stream{}, err
	}
	policies, err := get[[]policy](ctx, c, route{"policies", c.vhost}, nil)
	if err != nil {
		return Stream{}, err
	}
	own, err := s.successor(policies)
	if err != nil {
		return Stream{}, err
	}
	own.Pattern = s.pattern(all)
	if to.MaxAge > 0 {
		own.Definition["max-age"] = fmt.Sprintf("%ds", to.MaxAge/time.Second)
	}
	if to.MaxBytes > 0 {
		own.Definition["max-length-bytes"] = to.MaxBytes
	}
	body, err := json.Marshal(own)
	if err != nil {
		return Stream{}, err
	}
	if _, err := c.do(ctx, http.MethodPut, route{"policies", c.vhost, own.Name}, nil, body); err != nil {
		return Stream{}, err
	}
	return c.awaitPolicy(ctx, name, to)
}

// checkAllPartitions keeps a super stream's retention from a stream that is only bound beside its partitions.
func (c *Client) checkAllPartitions(ctx context.Context, name string) error {
	stream, err := topology.Discover(ctx, c.cluster, name)
	if err != nil {
		return err
	}
	doubtful, err := topology.Doubtful(ctx, c.cluster, stream)
	if len(doubtful) > 0 {
		return errs.Errorf(topology.ErrDoubtful, "the retention of %q would also apply to %q, which is bound to its exchange and may not be a partition: unbind that first, or change each stream by its own name", name, doubtful[0])
	}
	return err
}

// successor returns the stream's own policy, with the settings of the one that applies
// now, and a priority above all that do.
func (s Stream) successor(policies []policy) (policy, error) {
	own := policy{Name: policyPrefix + s.Name, ApplyTo: "streams", Definition: object[any]{}}
	applied := slices.DeleteFunc(policies, func(p policy) bool {
		return !slices.ContainsFunc(s.Partitions, func(partition Partition) bool { return partition.Policy == p.Name })
	})
	for _, p := range applied {
		own.Priority = max(own.Priority, p.Priority+1)
	}
	from := slices.IndexFunc(applied, func(p policy) bool { return p.Name == own.Name })
	if from < 0 && len(applied) > 1 {
		return own, fmt.Errorf("the partitions of %q have different policies, such as %q and %q, and one policy would replace them all: change those instead", s.Name, applied[0].Name, applied[1].Name)
	}
	if len(applied) > 0 {
		maps.Copy(own.Definition, applied[max(from, 0)].Definition)
	}
	return own, nil
}

// pattern matches the stream's partitions, and none of the other streams that exist.
func (s Stream) pattern(all map[string]Partition) string {
	own := map[string]bool{}
	var quoted []string
	for _, p := range s.Partitions {
		own[p.Name], quoted = true, append(quoted, regexp.QuoteMeta(p.Name))
	}
	listed := "^(" + strings.Join(quoted, "|") + ")$"
	numbered, err := regexp.Compile("^" + regexp.QuoteMeta(s.Name) + "-(0|[1-9][0-9]{0,2})$")
	if err != nil {
		return listed
	}
	for name := range all {
		if numbered.MatchString(name) != own[name] {
			return listed
		}
	}
	return numbered.String()
}

func (c *Client) awaitPolicy(ctx context.Context, name string, to Retention) (Stream, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, policyWait, errors.New("see whether another policy has a higher priority"))
	defer cancel()
	pause := retry.Backoff{First: 50 * time.Millisecond, Max: time.Second}
	for {
		s, err := c.Stream(ctx, name)
		behind := func(p Partition) bool {
			return s.lacksOwnPolicy(p) || to.MaxAge > 0 && p.Retention.MaxAge != to.MaxAge || to.MaxBytes > 0 && p.Retention.MaxBytes > to.MaxBytes
		}
		if err == nil && !slices.ContainsFunc(s.Partitions, behind) {
			return s, nil
		}
		if err != nil || !pause.Wait(ctx) {
			return Stream{}, fmt.Errorf("the policy %q is stored, but was not seen to apply: %w", policyPrefix+name, cmp.Or(err, context.Cause(ctx)))
		}
	}
}
