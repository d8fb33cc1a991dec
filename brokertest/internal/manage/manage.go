// Package manage makes the few management API calls that brokertest needs.
package manage

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
)

// Connections are not kept, so that no goroutine outlives a call.
var client = &http.Client{Transport: &http.Transport{DisableKeepAlives: true}}

// API is the base URL of a management listener, with its credentials.
type API string

// StatusError is an answer outside the 2xx range.
type StatusError struct {
	Code int
	text string
}

func (e *StatusError) Error() string { return e.text }

// Fields is a flat JSON object.
type Fields map[string]string

// Do calls /api/ followed by the escaped path segments, and returns the answer.
func (a API) Do(ctx context.Context, method string, body Fields, path ...string) ([]byte, error) {
	segments := []string{"/api"}
	for _, segment := range path {
		segments = append(segments, url.PathEscape(segment))
	}
	route := strings.Join(segments, "/")
	var payload []byte
	if body != nil {
		payload, _ = json.Marshal(body) // Every map of strings has an encoding.
	}
	req, err := http.NewRequestWithContext(ctx, method, strings.TrimSuffix(string(a), "/")+route, bytes.NewReader(payload))
	if err != nil {
		// The cause would quote the URL, password included.
		return nil, fmt.Errorf("%s %s: the management URL is not valid", method, route)
	}
	req.Header.Set("Content-Type", "application/json")
	resp, err := client.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(io.LimitReader(resp.Body, 1<<20))
	if err != nil {
		return nil, err
	}
	if resp.StatusCode/100 != 2 {
		return nil, &StatusError{resp.StatusCode, fmt.Sprintf("%s %s: %s: %.300q", method, route, resp.Status, answer)}
	}
	return answer, nil
}

// Put creates or replaces the object at path.
func (a API) Put(ctx context.Context, body Fields, path ...string) error {
	_, err := a.Do(ctx, http.MethodPut, body, path...)
	return err
}

// Delete removes the object at path.
func (a API) Delete(ctx context.Context, path ...string) error {
	_, err := a.Do(ctx, http.MethodDelete, nil, path...)
	return err
}

// Permit sets a user's permission patterns in a virtual host.
func (a API) Permit(ctx context.Context, vhost, user, configure, write, read string) error {
	return a.Put(ctx, Fields{"configure": configure, "write": write, "read": read}, "permissions", vhost, user)
}

// Version returns the broker's version.
func (a API) Version(ctx context.Context) (string, error) {
	answer, err := a.Do(ctx, http.MethodGet, nil, "overview")
	if err != nil {
		return "", err
	}
	var overview struct {
		Version string `json:"rabbitmq_version"`
	}
	err = json.Unmarshal(answer, &overview)
	return overview.Version, err
}
