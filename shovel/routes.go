package shovel

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/warren/warren/internal/config"
)

// maxRequestSize is the most bytes in the body of an HTTP request.
const maxRequestSize = 1 << 20

// parameter is a definition as the management API shows it.
type parameter struct {
	Value     Definition `json:"value"`
	VHost     string     `json:"vhost"`
	Component string     `json:"component"`
	Name      string     `json:"name"`
}

// route splits the path itself, as http.ServeMux's wildcards do not match the
// virtual host %2F.
func (m *Manager) route(w http.ResponseWriter, r *http.Request) {
	path := strings.Split(strings.Trim(r.URL.EscapedPath(), "/"), "/")
	for i := range path {
		path[i], _ = url.PathUnescape(path[i]) // EscapedPath is always valid.
	}
	under := func(prefix ...string) bool {
		return len(path) >= len(prefix) && slices.Equal(path[:len(prefix)], prefix)
	}
	switch {
	case under("api", "shovels") && len(path) <= 3:
		if allow(w, r, http.MethodGet) {
			reply(w, http.StatusOK, slices.DeleteFunc(m.Status(), func(s Status) bool { return len(path) == 3 && s.VHost != path[2] }))
		}
	case under("api", "parameters", "shovel") && len(path) == 5:
		if allow(w, r, http.MethodGet, http.MethodPut, http.MethodDelete) {
			m.serveParameter(w, r, path[3], path[4])
		}
	default:
		refuseRequest(w, http.StatusNotFound, "the routes are /api/shovels and /api/parameters/shovel/{vhost}/{name}")
	}
}

func allow(w http.ResponseWriter, r *http.Request, methods ...string) bool {
	allowed := slices.Contains(methods, r.Method)
	if !allowed {
		w.Header().Set("Allow", strings.Join(methods, ", "))
		refuseRequest(w, http.StatusMethodNotAllowed, "use "+strings.Join(methods, " or "))
	}
	return allowed
}

func (m *Manager) serveParameter(w http.ResponseWriter, r *http.Request, vhost, name string) {
	var def Definition
	var created bool
	var err error
	switch r.Method {
	case http.MethodGet:
		if def, err = m.Get(vhost, name); err == nil {
			reply(w, http.StatusOK, parameter{def.Redacted(), vhost, "shovel", name})
			return
		}
	case http.MethodPut:
		if def, err = readParameter(http.MaxBytesReader(w, r.Body, maxRequestSize)); err == nil {
			created, err = m.Put(r.Context(), vhost, name, def)
		}
	default:
		err = m.Delete(r.Context(), vhost, name)
	}
	switch {
	case err != nil:
		refuseRequest(w, statusOf(err), err.Error())
	case created:
		w.WriteHeader(http.StatusCreated)
	default:
		w.WriteHeader(http.StatusNoContent)
	}
}

// readParameter expands no variables: the environment is not the caller's.
func readParameter(body io.Reader) (Definition, error) {
	data, err := io.ReadAll(body)
	if err != nil {
		return Definition{}, invalid(err)
	}
	n, err := config.Parse(data, nil)
	if err != nil {
		return Definition{}, invalid(err)
	}
	n = n.Member("value")
	if n == nil {
		return Definition{}, invalid(errors.New(`the body must be {"value": {the definition}}`))
	}
	var def Definition
	err = n.Decode(&def)
	return def, invalid(err)
}

func statusOf(err error) int {
	switch _, large := errors.AsType[*http.MaxBytesError](err); {
	case large:
		return http.StatusRequestEntityTooLarge
	case errors.Is(err, ErrConfig):
		return http.StatusBadRequest
	case errors.Is(err, ErrNotFound):
		return http.StatusNotFound
	case errors.Is(err, ErrConflict):
		return http.StatusConflict
	case errors.Is(err, ErrClosed):
		return http.StatusServiceUnavailable
	}
	return http.StatusInternalServerError
}

func refuseRequest(w http.ResponseWriter, status int, reason string) {
	reply(w, status, map[string]string{"error": strings.ReplaceAll(strings.ToLower(http.StatusText(status)), " ", "_"), "reason": reason})
}

func reply(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body) // The client has gone.
}
