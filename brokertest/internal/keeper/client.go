package keeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/rpc"
	"os"
	"os/exec"
)

// Client is the handle of a keeper process.
type Client struct {
	cmd *exec.Cmd
	rpc *rpc.Client
}

type pipe struct {
	io.Reader
	io.WriteCloser
}

// Launch starts a keeper and has it boot spec. The caller holds an admitted
// ticket of the spec's kind.
func Launch(ctx context.Context, spec Spec) (*Client, Set, error) {
	self, err := os.Executable()
	if err != nil {
		return nil, Set{}, err
	}
	// It must outlive ctx, and must not inherit standard error: go test waits
	// for that to close.
	cmd := exec.CommandContext(context.WithoutCancel(ctx), self)
	cmd.Args = []string{"brokertest-keeper"}
	cmd.Env = append(os.Environ(), keeperEnv+"="+keeperKind, "GORACE=atexit_sleep_ms=0")
	cmd.SysProcAttr = detached()
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	if err := errors.Join(inErr, outErr); err != nil {
		return nil, Set{}, err
	}
	if err := cmd.Start(); err != nil {
		return nil, Set{}, fmt.Errorf("start the keeper process: %w", err)
	}
	c := &Client{cmd: cmd, rpc: rpc.NewClient(pipe{out, in})}
	set, err := call[Set](ctx, c, "Boot", spec)
	if err != nil {
		_ = c.Close()
		return nil, Set{}, err
	}
	return c, set, nil
}

func call[Reply any, Request Spec | Order](ctx context.Context, c *Client, method string, request Request) (Reply, error) {
	var reply, none Reply
	select {
	case done := <-c.rpc.Go("Keeper."+method, request, &reply, nil).Done:
		return reply, done.Error
	case <-ctx.Done():
		return none, context.Cause(ctx)
	}
}

// Do carries out an order and returns a tool's output.
func (c *Client) Do(ctx context.Context, o Order) (string, error) {
	return call[string](ctx, c, "Do", o)
}

// Close ends the nodes, and returns when they and their data are gone.
func (c *Client) Close() error {
	_ = c.rpc.Close()
	if err := c.cmd.Wait(); err != nil {
		return fmt.Errorf("the keeper could not remove the broker: %w", err)
	}
	return nil
}

// Detach leaves the keeper of a shared broker running.
func (c *Client) Detach() {
	_ = c.rpc.Close()
	_ = c.cmd.Process.Release()
}
