package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tgbroker/tgbroker/internal/dial"
	"github.com/tgbroker/tgbroker/internal/dial/dialflags"
	tgbrokerv1 "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

const defaultTimeout = 30 * time.Second

// client is what the commands that call a broker share.
type client struct {
	out *printer

	flags   *pflag.FlagSet
	dial    *dialflags.Flags
	timeout time.Duration
}

func newClient(getenv func(string) string, out *printer) *client {
	c := &client{out: out, flags: pflag.NewFlagSet("client", pflag.ContinueOnError)}
	c.dial = dialflags.Add(c.flags, getenv)
	c.flags.DurationVar(&c.timeout, "timeout", defaultTimeout, "time limit for the whole command")
	return c
}

func (c *client) addFlags(cmd *cobra.Command) {
	cmd.Flags().AddFlagSet(c.flags)
	c.out.addFlag(cmd)
	completeFlag(cmd, "broker", dialflags.DefaultBroker)
	completeFlag(cmd, "timeout", "10s", "30s", "2m")
	completeFlag(cmd, "server-name")
}

// call connects and runs use, all within --timeout.
func (c *client) call(ctx context.Context, use func(context.Context, tgbrokerv1.BrokerServiceClient) error) error {
	options, err := c.options()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	conn, err := dial.Connect(ctx, options)
	if err != nil {
		return err
	}
	defer conn.Close()
	return c.explain(use(ctx, tgbrokerv1.NewBrokerServiceClient(conn)))
}

// explain rewords the failures that come from gRPC itself and not from the broker.
func (c *client) explain(err error) error {
	st, ok := status.FromError(err)
	if !ok || len(st.Proto().GetDetails()) > 0 {
		return err
	}
	const retry = "A write may or may not have happened, and is safe to repeat"
	switch st.Code() {
	case codes.DeadlineExceeded:
		return status.Errorf(st.Code(), "the broker did not answer within --timeout %v. %s", c.timeout, retry)
	case codes.Unavailable:
		return status.Errorf(st.Code(), "lost the connection to the broker (%s). %s", st.Message(), retry)
	case codes.Unimplemented:
		return status.Errorf(st.Code(), "the server lacks this call (%s): check --broker, and the broker's version", st.Message())
	default:
		return err
	}
}

func (c *client) options() (dial.Options, error) {
	options, err := c.dial.Options()
	switch {
	case err != nil:
		return options, usageError{err}
	case c.timeout <= 0:
		return options, usagef("--timeout must be more than zero")
	default:
		return options, nil
	}
}
