//go:build unix

package programs

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/warren/warren/internal/testutil"
	"github.com/warren/warren/internal/testutil/checkout"
	"github.com/warren/warren/internal/testutil/pgtest"
	"github.com/warren/warren/internal/testutil/streamtest"
)

// example builds one, and returns its path.
func example(t *testing.T, name string) string {
	t.Helper()
	if testing.Short() {
		t.Skip("the examples need a broker")
	}
	return checkout.Build(t, "examples/"+name)
}

func TestQuickstartStartsItsOwnBroker(t *testing.T) {
	if out := checkout.Run(t, checkout.Root, []string{"WARREN_URL="}, example(t, "quickstart")); strings.Count(out, " invoices\n") != 3 {
		t.Errorf("it printed %q", out)
	}
}

func TestExamples(t *testing.T) {
	for name, want := range map[string]string{
		"quickstart": "-2: ", "parallel": "Concurrency 64: every key in order", "filter": "map[region-7:1000]", "grow": "-5\n", "postgres": "add up to 5000",
		"chain": "each of 300 orders arrived once", "service": "202 Accepted\n1 stored", "fraud": "3 alerts, and 2000 honest refunds", "retry": "failed for good: declined\n",
	} {
		program := example(t, name)
		t.Run(name, func(t *testing.T) {
			e := streamtest.Shared(t)
			env := []string{"WARREN_URL=" + e.Broker.URL(), "WARREN_AMQP_URL=" + e.Broker.AMQPURL()}
			if name == "postgres" || name == "chain" {
				url, stop, err := pgtest.Start(e.Ctx)
				e.Must(err)
				defer stop()
				env = append(env, "DATABASE_URL="+url)
			}
			if out := checkout.Run(t, checkout.Root, env, program); !strings.Contains(out, want) {
				t.Errorf("it printed %q, without %q", out, want)
			}
		})
	}
}

func TestTheGroupExampleInTwoTerminals(t *testing.T) {
	group, producer, consumer := example(t, "group"), example(t, "producer"), example(t, "consumer")
	e := streamtest.Shared(t)
	env := []string{"WARREN_URL=" + e.Broker.URL()}
	var (
		out       testutil.Buffer
		terminals []*exec.Cmd
	)
	shows := func(text string, n int) {
		testutil.Eventually(t, text, func() bool { return strings.Count(out.String(), text) >= n })
	}
	for i := range 2 {
		cmd := exec.CommandContext(t.Context(), group)
		cmd.Env, cmd.Stdout, cmd.Stderr = env, &out, t.Output()
		e.Must(cmd.Start())
		terminals = append(terminals, cmd)
		shows("== assigned", 3+i)
	}
	checkout.Run(t, checkout.Root, env, producer, "-count", "50")
	shows(`"customer"`, 50)
	for _, cmd := range terminals {
		e.Must(cmd.Process.Signal(os.Interrupt))
		e.Must(cmd.Wait())
	}
	if all := checkout.Run(t, checkout.Root, env, consumer); strings.Count(all, "\n") != 50 || strings.Count(out.String(), `"customer"`) != 50 {
		t.Errorf("the group printed\n%s\nand the consumer\n%s", out.String(), all)
	}
}
