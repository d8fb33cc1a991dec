package cli

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/warren/warren/internal/config"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
)

// ConnectionKeys are the keys of a config file that say how to connect over AMQP.
type ConnectionKeys struct {
	URL      []string `json:"url"`
	Host     string   `json:"host"`
	Port     int      `json:"port"`
	VHost    string   `json:"virtual_host"`
	User     string   `json:"user"`
	Password string   `json:"password"`

	TLS          bool   `json:"tls"`
	TLSCA        string `json:"tls_ca"`
	TLSCert      string `json:"tls_cert"`
	TLSKey       string `json:"tls_key"`
	ExternalAuth bool   `json:"external_auth"`
	TokenFile    string `json:"token_file"`

	Timeout    config.Seconds `json:"connection_timeout"`
	Heartbeat  config.Seconds `json:"heartbeat"`
	ChannelMax int            `json:"channel_max"`
	FrameMax   int            `json:"frame_max"`
	Name       string         `json:"connection_name"`

	Recovery         *bool          `json:"automatic_recovery"`
	RecoveryInterval config.Seconds `json:"recovery_interval"`
	Redeclare        *bool          `json:"topology_recovery"`
}

// Off reports whether a key that is on by default was turned off.
func Off(key *bool) bool { return key != nil && !*key }

// QueueConnection joins the keys with the global flags. The role is for the connection's name.
func (a *App) QueueConnection(k ConnectionKeys, role string) (c queue.Connection, err error) {
	c = queue.Connection{
		ExternalAuth: k.ExternalAuth, Timeout: time.Duration(k.Timeout), Heartbeat: time.Duration(k.Heartbeat),
		ChannelMax: k.ChannelMax, FrameMax: k.FrameMax, Name: cmp.Or(k.Name, "warren queue "+role), Logger: a.Log,
		NoRecovery: Off(k.Recovery), RecoveryInterval: time.Duration(k.RecoveryInterval), NoRedeclare: Off(k.Redeclare),
	}
	secure := k.TLS || k.TLSCA != "" || k.TLSCert != "" || k.TLSKey != ""
	switch byHost := k.Host != "" || k.Port != 0 || k.VHost != "" || k.User != "" || k.Password != ""; {
	case byHost && len(k.URL) > 0:
		return c, errors.New("url cannot be combined with host, port, virtual_host, user or password")
	case byHost && a.amqpURLFlag == "":
		password, _, err := a.Password()
		if err != nil {
			return c, err
		}
		c.Host, c.Port, c.VHost, c.Username, c.Password = k.Host, k.Port, k.VHost, k.User, k.Password
		if k.User != "" {
			c.Password = cmp.Or(password, k.Password)
		}
	default:
		list := strings.Join(k.URL, ",")
		urls, err := a.amqpURLs(list)
		if err != nil && list != "" && a.amqpURLFlag == "" { // The file's key is at fault, and not the flag.
			_, err = a.resolveURLs("url", list, "amqp", "amqps")
		}
		if err != nil {
			return c, err
		}
		c.URL, c.FailoverURLs = urls[0], urls[1:]
		secure = secure || strings.HasPrefix(strings.ToLower(c.URL), "amqps:")
	}
	if k.TokenFile != "" {
		c.Token = tokenFrom(k.TokenFile)
	}
	if secure {
		c.ExternalAuth = c.ExternalAuth || a.ExternalAuth
		c.TLS, err = a.queueTLS(k)
		if err != nil {
			return c, err
		}
	}
	return c, c.Validate()
}

// queueTLS ranks the file's keys below the flags and above the environment.
// They serve a sink too.
func (a *App) queueTLS(k ConnectionKeys) (*tls.Config, error) {
	a.tlsCA, a.tlsCert, a.tlsKey = cmp.Or(a.tlsCA, k.TLSCA), cmp.Or(a.tlsCert, k.TLSCert), cmp.Or(a.tlsKey, k.TLSKey)
	cfg, err := a.TLSConfig()
	return cmp.Or(cfg, &tls.Config{MinVersion: tls.VersionTLS12}), err
}

// tokenFrom reads the file at each call, since whoever renews the token rewrites
// it. The broker checks the signature; only the expiry is needed here.
func tokenFrom(path string) superstream.TokenFunc {
	return func(context.Context) (string, time.Time, error) {
		text, err := ReadText(path)
		if err != nil {
			return "", time.Time{}, err
		}
		token := strings.TrimSpace(string(text))
		var claims jwt.RegisteredClaims
		if _, _, err := jwt.NewParser().ParseUnverified(token, &claims); err != nil {
			return "", time.Time{}, fmt.Errorf("%s holds no JSON Web Token", path)
		}
		if claims.ExpiresAt == nil {
			return token, time.Time{}, nil
		}
		return token, claims.ExpiresAt.Time, nil
	}
}
