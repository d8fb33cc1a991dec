package shovels

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/warren/warren/cmd/warren/internal/cli"
	"github.com/warren/warren/internal/config"
	"github.com/warren/warren/shovel"
)

const (
	apiTimeout  = time.Minute
	maxAPIReply = 32 << 20
)

// shovelAPI calls the routes that warren shovel run and a broker's plugin share.
type shovelAPI struct {
	*app
	url, vhost string
}

// command completes a command that takes --api.
func (api *shovelAPI) command(cmd *cobra.Command, vhostHelp string) *cobra.Command {
	cmd.Flags().StringVar(&api.url, "api", "", "`URL` of warren shovel run --listen, or of a broker's management API, with any user and password (WARREN_API)")
	cmd.Flags().StringVar(&api.vhost, "vhost", "", vhostHelp)
	return cmd
}

const shovelVHostHelp = "the `VHOST` that the shovel belongs to (default /)"

func (api *shovelAPI) parameter(name string) string {
	return "parameters/shovel/" + url.PathEscape(cmp.Or(api.vhost, "/")) + "/" + url.PathEscape(name)
}

func (a *app) shovelPutCommand() *cobra.Command {
	api := &shovelAPI{app: a}
	return api.command(&cobra.Command{
		Use:     "put NAME FILE",
		Short:   "Create or replace a dynamic shovel",
		Long:    `Create or replace a dynamic shovel. FILE holds its definition in YAML or JSON, bare or as {"value": {...}}.`,
		Example: "  warren shovel put orders orders.json --api http://guest:guest@localhost:15672",
		Args:    cli.Arguments("NAME", "FILE"),
		RunE: func(cmd *cobra.Command, args []string) error {
			var def shovel.Definition
			err := a.ReadConfig(args[1], func(n *config.Node) error {
				if err := cmp.Or(n.Member("value"), n).Decode(&def); err != nil {
					return err
				}
				return def.Validate()
			})
			if err != nil {
				return err
			}
			body, err := json.Marshal(map[string]shovel.Definition{"value": def})
			if err == nil {
				_, err = api.call(cmd.Context(), http.MethodPut, api.parameter(args[0]), body)
			}
			if err == nil {
				a.Notef("put the shovel %s", cli.Safe(args[0]))
			}
			return err
		},
	}, shovelVHostHelp)
}

func (a *app) shovelDeleteCommand() *cobra.Command {
	api := &shovelAPI{app: a}
	return api.command(&cobra.Command{
		Use:     "delete NAME",
		Short:   "Stop and forget a dynamic shovel",
		Example: "  warren shovel delete orders --api http://127.0.0.1:15680",
		Args:    cli.Arguments("NAME"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, err := api.call(cmd.Context(), http.MethodDelete, api.parameter(args[0]), nil); err != nil {
				return fmt.Errorf("delete the shovel %q: %w", args[0], err)
			}
			a.Notef("deleted the shovel %s", cli.Safe(args[0]))
			return nil
		},
	}, shovelVHostHelp)
}

func (a *app) shovelStatusCommand() *cobra.Command {
	api, asJSON := &shovelAPI{app: a}, false
	cmd := api.command(&cobra.Command{
		Use:     "status",
		Short:   "Show each shovel's state and counts",
		Example: "  warren shovel status --api http://127.0.0.1:15680 --json",
		Args:    cli.Arguments(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			reply, err := api.call(cmd.Context(), http.MethodGet, strings.TrimSuffix("shovels/"+url.PathEscape(api.vhost), "/"), nil)
			if err != nil {
				return err
			}
			var all []map[string]any // The plugin's fields differ between versions.
			dec := json.NewDecoder(strings.NewReader(cli.HidePasswords(string(reply))))
			dec.UseNumber()
			if dec.Decode(&all) != nil {
				return errors.New("the reply is not a list of shovels: check --api")
			}
			return cli.Show(a.Output(), asJSON, all, []string{"NAME", "VHOST", "TYPE", "STATE", "FORWARDED", "PENDING", "HELD", "LAST ERROR"}, shovelRow)
		},
	}, "show only the shovels of this `VHOST`")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print one JSON object for each shovel")
	return cmd
}

func shovelRow(s map[string]any) (row []string) {
	for _, field := range []string{"name", "vhost", "type", "state", "forwarded", "pending", "held", "reason"} {
		cell := ""
		if v := s[field]; v != nil {
			cell = fmt.Sprint(v)
		}
		row = append(row, cell)
	}
	return row
}

// call follows no redirect, which would take a definition's passwords along.
func (api *shovelAPI) call(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	base, err := url.Parse(cmp.Or(api.url, api.Getenv("WARREN_API")))
	if err != nil || (base.Scheme != "http" && base.Scheme != "https") || base.Host == "" || base.RawQuery+base.Fragment != "" || strings.Contains(base.Path, "@") {
		return nil, cli.Usagef("--api (or WARREN_API) must be a URL such as http://127.0.0.1:15680, with any password's @ / ? # %% percent-encoded")
	}
	secure, err := api.TLSConfig()
	if err != nil {
		return nil, err
	}
	user := base.User
	base.User = nil
	ctx, cancel := context.WithTimeout(ctx, apiTimeout)
	defer cancel()
	root := strings.TrimSuffix(strings.TrimRight(base.String(), "/"), "/api")
	req, err := http.NewRequestWithContext(ctx, method, root+"/api/"+path, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/json")
	if user != nil {
		password, given, err := api.Password()
		if err != nil {
			return nil, err
		} else if !given {
			password, _ = user.Password()
		}
		req.SetBasicAuth(user.Username(), password)
	}
	resp, err := (&http.Transport{TLSClientConfig: secure, Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", root, err)
	}
	defer resp.Body.Close()
	reply, err := io.ReadAll(io.LimitReader(resp.Body, maxAPIReply))
	if resp.StatusCode >= http.StatusMultipleChoices {
		return nil, apiRefusal(root, resp, reply)
	}
	return reply, err
}

func apiRefusal(root string, resp *http.Response, reply []byte) error {
	var said struct{ Reason string }
	_ = json.Unmarshal(reply, &said) // The status alone will do.
	err := fmt.Errorf("%s answered %s", root, resp.Status)
	if reason := strings.Join(strings.Fields(said.Reason), " "); reason != "" {
		err = fmt.Errorf("%w: %s", err, reason)
	}
	switch resp.StatusCode {
	case http.StatusBadRequest:
		return cli.Usage(err)
	case http.StatusUnauthorized:
		return fmt.Errorf("%w; give the user and the password in --api", err)
	}
	return err
}
