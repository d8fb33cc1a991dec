// Broker runs a throwaway RabbitMQ until Ctrl-C, for the examples and commands
// that need one to share.
//
//	go run ./examples/broker [-nodes 3]
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"strings"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/examples/internal/demo"
)

func main() {
	nodes := flag.Int("nodes", 1, "how many nodes")
	flag.Parse()
	demo.Main(func(ctx context.Context) error {
		log.Print("starting RabbitMQ; the first run may have to download it")
		broker, err := brokertest.Start(ctx, brokertest.Config{Nodes: *nodes})
		if err != nil {
			return err
		}
		log.Printf("RabbitMQ %s is up until Ctrl-C. In other terminals:", broker.Version())
		fmt.Printf("export WARREN_URL=%s\nexport WARREN_AMQP_URL=%s\nexport WARREN_MANAGEMENT_URL=%s\n",
			strings.Join(broker.URLs(), ","), broker.AMQPURL(), broker.ManagementURL())
		<-ctx.Done()
		return broker.Close()
	})
}
