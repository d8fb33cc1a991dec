package chaos

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strconv"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/warren/warren/benchmarks/internal/rig"
	"github.com/warren/warren/consumer"
	"github.com/warren/warren/internal/rig/ledger"
	"github.com/warren/warren/internal/rig/workload"
	"github.com/warren/warren/producer"
	"github.com/warren/warren/queue"
	"github.com/warren/warren/superstream"
	"github.com/warren/warren/topology"
)

const (
	// routeKeys is small, so that every window in transit has each key many times.
	routeKeys      = 10
	routeKeySource = "property:correlation-id"
	// routeIdle is how long a queue must be silent to count as empty.
	routeIdle = 2 * time.Second
)

// A store is one end of a route.
type store int

const (
	limitedQueue   store = iota // a quorum queue with the broker's delivery limit
	unlimitedQueue              // and one with none
	superStream
	table // in PostgreSQL
)

func source(j rig.Job) string      { return j.Name + "_from" }
func destination(j rig.Job) string { return j.Name + "_to" }

func queueConnection(j rig.Job) queue.Connection {
	return queue.Connection{URL: j.AMQPURLs[0], FailoverURLs: j.AMQPURLs[1:], Logger: j.Logger()}
}

func withPostgres(ctx context.Context, database string, f func(*pgx.Conn) error) error {
	conn, err := pgx.Connect(ctx, database)
	if err != nil {
		return err
	}
	defer conn.Close(ctx)
	return f(conn)
}

// crashPostgres kills the server process of a new session, upon which the server
// ends all others and recovers from its log. It returns when that is over.
func crashPostgres(ctx context.Context, database string) error {
	return withPostgres(ctx, database, func(conn *pgx.Conn) error {
		return withPostgres(ctx, database, func(witness *pgx.Conn) error {
			backend, err := os.FindProcess(int(conn.PgConn().PID()))
			if err == nil {
				err = backend.Kill()
			}
			if err == nil && !rig.Until(ctx, hangLimit, func() bool {
				return witness.Ping(ctx) != nil && withPostgres(ctx, database, func(*pgx.Conn) error { return nil }) == nil
			}) {
				return errors.New("PostgreSQL did not come back")
			}
			return err
		})
	})
}

func (s store) topology(name string) queue.Topology {
	q := queue.Queue{Name: name, Type: queue.Quorum}
	if s == unlimitedQueue {
		q.DeliveryLimit = -1
	}
	return queue.Topology{Mode: queue.DeclareAll, Queues: []queue.Queue{q}}
}

func (s store) create(ctx context.Context, j rig.Job, name string) error {
	switch s {
	case superStream:
		return j.WithCluster(ctx, func(c *superstream.Cluster) error {
			return topology.Declare(ctx, c, topology.Spec{Name: name, Partitions: 2})
		})
	case table:
		return withPostgres(ctx, j.Database, func(c *pgx.Conn) error {
			_, err := c.Exec(ctx, "CREATE TABLE "+name+" (place bigserial, number bigint)")
			return err
		})
	default:
		return queue.Declare(ctx, queueConnection(j), s.topology(name))
	}
}

// fill gives the job's source the numbers below n.
func (s store) fill(ctx context.Context, j rig.Job, n int) error {
	key := func(number int) string { return fmt.Sprint("key-", number%routeKeys) }
	if s == superStream {
		return j.Fill(ctx, producer.Config{Stream: source(j)}, n, func(i int) superstream.Message {
			return superstream.Message{Key: key(i), Body: workload.Body(workload.Numbered, ledger.Message{Number: uint32(i)})}
		})
	}
	p, err := queue.NewPublisher(ctx, queue.PublisherConfig{Connection: queueConnection(j), RoutingKey: source(j), ConfirmTimeout: hangLimit})
	if err != nil {
		return err
	}
	for i := 0; i < n && err == nil; i++ {
		properties := queue.Properties{MessageID: strconv.Itoa(i), CorrelationID: key(i)}
		err = p.SendAsync(ctx, queue.Message{Body: workload.Body(workload.Numbered, ledger.Message{Number: uint32(i)}), Properties: properties}, nil)
	}
	return errors.Join(err, p.Close(ctx))
}

// read returns the numbers in the job's destination, each key's in their order.
func (s store) read(ctx context.Context, j rig.Job) (numbers []uint32, err error) {
	var mu sync.Mutex
	add := func(body []byte) {
		mu.Lock()
		defer mu.Unlock()
		_, m := workload.Parse(body)
		numbers = append(numbers, m.Number)
	}
	switch s {
	case superStream:
		err = j.WithCluster(ctx, func(cluster *superstream.Cluster) error {
			c, err := consumer.New(cluster, consumer.Config{Stream: destination(j), StopAtEnd: true})
			if err != nil {
				return err
			}
			return c.Run(ctx, func(_ context.Context, d *superstream.Delivery) error { add(d.Body); return nil })
		})
	case table:
		err = withPostgres(ctx, j.Database, func(c *pgx.Conn) (err error) {
			rows, _ := c.Query(ctx, "SELECT number FROM "+destination(j)+" ORDER BY place")
			numbers, err = pgx.CollectRows(rows, pgx.RowTo[uint32])
			return err
		})
	default:
		var r *queue.Reader
		r, err = queue.NewReader(queue.ReaderConfig{Connection: queueConnection(j), Sources: []queue.Source{{Queue: destination(j)}}, IdleTimeout: routeIdle})
		if err == nil {
			err = r.Run(ctx, func(_ context.Context, d *queue.Delivery) error { add(d.Body); return nil })
		}
		if errors.Is(err, queue.ErrIdle) {
			err = nil
		}
	}
	return numbers, err
}
