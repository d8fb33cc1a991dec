package docker_test

import (
	"context"
	"fmt"
	"log"

	"github.com/warren/warren/brokertest"
	_ "github.com/warren/warren/brokertest/docker"
)

// With the import, a machine that has Docker and no rabbitmq-server runs the node in a container.
func Example() {
	broker, err := brokertest.Start(context.Background(), brokertest.Config{})
	if err != nil {
		log.Fatal(err)
	}
	defer broker.Close()
	fmt.Println(broker.Version())
}
