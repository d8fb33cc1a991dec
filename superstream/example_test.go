package superstream_test

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/warren/warren/superstream"
)

func ExampleConnect() {
	ctx := context.Background()
	cluster, err := superstream.Connect(ctx, superstream.Config{
		URLs:     []string{"rabbitmq-stream://rabbit-1:5552/billing", "rabbitmq-stream://rabbit-2:5552"},
		Username: "billing",
		Password: os.Getenv("RABBITMQ_PASSWORD"),
	})
	if err != nil {
		log.Fatal(err)
	}
	defer cluster.Close()
}

func ExampleConfig_clientCertificate() {
	certificate, err := tls.LoadX509KeyPair("client.pem", "client-key.pem")
	if err != nil {
		log.Fatal(err)
	}
	roots := x509.NewCertPool() // Add the broker's CA to it.
	cfg := superstream.Config{
		URLs:         []string{"rabbitmq-stream+tls://rabbit-1:5551"},
		TLS:          &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{certificate}},
		ExternalAuth: true,
	}
	fmt.Println(cfg)
}

func ExampleRetryable() {
	_, err := superstream.Connect(context.Background(), superstream.Config{URLs: []string{"amqp://localhost"}})
	fmt.Println(errors.Is(err, superstream.ErrConfig), superstream.Retryable(err))
	fmt.Println(err)
	// Output:
	// true false
	// superstream.Config.URLs[0] is an AMQP URL: streams have their own protocol and port, as in rabbitmq-stream://host:5552
}
