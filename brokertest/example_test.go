package brokertest_test

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"net"

	"github.com/warren/warren/brokertest"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

// In a test, use Shared or New, which also clean up.
func ExampleStart() {
	ctx := context.Background()
	b, err := brokertest.Start(ctx, brokertest.Config{Nodes: 3})
	if err != nil {
		log.Fatal(err)
	}
	defer b.Close()

	fmt.Println("connect to", b.URLs())
	if err := b.Node(1).Kill(ctx); err != nil {
		log.Print(err)
	}
}

func ExampleBroker_NodeAt() {
	ctx := context.Background()
	if err := killLeader(ctx, "invoices"); err != nil {
		log.Fatal(err)
	}
}

func killLeader(ctx context.Context, name string) error {
	broker, err := brokertest.Start(ctx, brokertest.Config{Nodes: 3, Proxied: true})
	if err != nil {
		return err
	}
	defer broker.Close()
	cluster, err := superstream.Connect(ctx, superstream.Config{URLs: broker.URLs()})
	if err != nil {
		return err
	}
	defer cluster.Close()
	if err := topology.Declare(ctx, cluster, topology.Spec{Name: name, Partitions: 3}); err != nil {
		return err
	}
	stream, err := topology.Discover(ctx, cluster, name)
	if err != nil {
		return err
	}

	leader := broker.NodeAt(stream.Partitions[0].Leader)
	leader.Proxy().Cut() // resets every client's connection to it
	if err := leader.Kill(ctx); err != nil {
		return err
	}
	return leader.Start(ctx) // with the same ports and data
}

func ExampleProxy() {
	server, _ := net.Listen("tcp", "127.0.0.1:0")
	defer server.Close()
	proxy, _ := brokertest.NewProxy(server.Addr().String())
	defer proxy.Close()

	client, _ := net.Dial("tcp", proxy.Addr())
	defer client.Close()
	accepted, _ := server.Accept()
	defer accepted.Close()

	fmt.Fprintln(accepted, "hello")
	lines := bufio.NewScanner(client)
	fmt.Println(lines.Scan(), lines.Text())
	proxy.Cut()
	fmt.Println(lines.Scan())
	// Output:
	// true hello
	// false
}
