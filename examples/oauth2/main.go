// Oauth2 logs in to the broker in WARREN_URL with tokens from an OAuth 2 server,
// by the client credentials flow. The broker needs its OAuth 2 plugin.
//
//	OAUTH_TOKEN_URL=... OAUTH_CLIENT_ID=... OAUTH_CLIENT_SECRET=... go run ./examples/oauth2
package main

import (
	"context"
	"fmt"
	"os"
	"time"

	"golang.org/x/oauth2/clientcredentials"

	"github.com/warren/warren/examples/internal/demo"
	"github.com/warren/warren/superstream"
)

func main() { demo.Main(run) }

func run(ctx context.Context) error {
	issuer := clientcredentials.Config{
		TokenURL: os.Getenv("OAUTH_TOKEN_URL"), ClientID: os.Getenv("OAUTH_CLIENT_ID"), ClientSecret: os.Getenv("OAUTH_CLIENT_SECRET"),
	}
	cfg := superstream.Config{Token: func(ctx context.Context) (string, time.Time, error) {
		token, err := issuer.Token(ctx) // Not a caching TokenSource: Warren asks only when it wants a new one.
		if err != nil {
			return "", time.Time{}, err
		}
		return token.AccessToken, token.Expiry, nil
	}}
	cluster, err := demo.Connect(ctx, cfg)
	if err != nil {
		return err
	}
	defer cluster.Close()
	version, err := cluster.Ping(ctx)
	if err == nil {
		fmt.Println("logged in to RabbitMQ", version)
	}
	return err
}
