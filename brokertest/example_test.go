package brokertest_test

import (
	"bufio"
	"context"
	"fmt"
	"log"
	"net"

	"github.com/warren/warren/brokertest"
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
