package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"

	"github.com/warren/warren/internal/errs"
)

const (
	// maxResponse bounds an answer. A listing takes some 300 bytes for each queue or member.
	maxResponse = 64 << 20
	// requestWidth is how many requests one call has under way.
	requestWidth = 8
)

// route is a path below /api, in segments that are not yet escaped.
type route []string

func (r route) escaped() (string, error) {
	var path strings.Builder
	for _, segment := range r {
		if segment == "" || segment == "." || segment == ".." { // The broker resolves dots even if they are escaped.
			return "", errs.Invalid("the management API cannot be asked about the name %q", segment)
		}
		path.WriteString("/" + url.PathEscape(segment))
	}
	return path.String(), nil
}

func columns(names ...string) url.Values { return url.Values{"columns": {strings.Join(names, ",")}} }

// get decodes the answer to a GET.
func get[T any](ctx context.Context, c *Client, r route, query url.Values) (v T, err error) {
	answer, err := c.do(ctx, http.MethodGet, r, query, nil)
	if err != nil {
		return v, err
	}
	decoder := json.NewDecoder(bytes.NewReader(answer))
	decoder.UseNumber()
	if err := decoder.Decode(&v); err != nil {
		return v, fmt.Errorf("the answer from %s about %s is not RabbitMQ's, so check the management URL: %w", c.base, r[0], err)
	}
	return v, nil
}

func (c *Client) do(ctx context.Context, method string, r route, query url.Values, body []byte) ([]byte, error) {
	if c.base == "" {
		return nil, errs.Invalid("%w", ErrNoManagement)
	}
	path, err := r.escaped()
	if err != nil {
		return nil, err
	}
	request, err := http.NewRequestWithContext(ctx, method, c.base+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.URL.RawQuery = query.Encode()
	request.Header.Set("Content-Type", "application/json")
	if c.user != "" {
		request.SetBasicAuth(c.user, c.password)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, c.unreachable(ctx, err)
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(response.Body, maxResponse+1))
	switch {
	case err != nil:
		return nil, c.unreachable(ctx, err)
	case len(answer) > maxResponse:
		return nil, fmt.Errorf("the answer to %s %s is over the limit of 64 MiB", method, c.base+path)
	case response.StatusCode/100 != 2:
		return nil, c.refusal(response.StatusCode, method+" "+c.base+path, answer)
	}
	return answer, nil
}

func (c *Client) unreachable(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if failed, ok := errors.AsType[*url.Error](err); ok {
		err = failed.Err
	}
	return errs.Errorf(errs.ErrUnavailable, "cannot reach the management API at %s (its port is usually 15672): %w", c.base, err)
}

// refusal explains an answer that is not a success.
func (c *Client) refusal(status int, request string, answer []byte) error {
	var said struct{ Reason string }
	_ = json.Unmarshal(answer, &said) // Not every refusal gives a reason.
	what := fmt.Sprintf("%s: %d %s", request, status, http.StatusText(status))
	if said.Reason != "" {
		what += fmt.Sprintf(" (%.200q)", said.Reason)
	}
	switch {
	case status == http.StatusBadRequest && strings.Contains(said.Reason, "Stats in management UI are disabled"):
		return errs.Errorf(errs.ErrUnsupported, "%s: the broker lists groups and members only while management_agent.disable_metrics_collector and management.disable_stats are false; a group can still be asked for by name", what)
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return errs.Errorf(errs.ErrAccessRefused, "%s: check the user and password in the management URL; the user needs access to virtual host %q and the tag management, or policymaker to change retention", what, c.vhost)
	case status == http.StatusNotFound:
		return errs.Errorf(errs.ErrNotFound, "%s: check that the management URL is for the same cluster, and that the plug-in rabbitmq_stream_management is enabled", what)
	case status/100 == 3:
		return fmt.Errorf("%s: redirects are not followed, so give the URL that this one leads to", what)
	case status/100 == 5:
		return errs.Errorf(errs.ErrUnavailable, "%s", what)
	}
	return errors.New(what)
}

// object is a JSON object, which the broker writes as [] when it is empty.
type object[T any] map[string]T

func (o *object[T]) UnmarshalJSON(data []byte) error {
	*o = object[T]{}
	if string(data) == "[]" {
		return nil
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return decoder.Decode((*map[string]T)(o))
}
