package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tgbroker/tgbroker/client"
	"github.com/tgbroker/tgbroker/internal/aws/awsidentity"
	"github.com/tgbroker/tgbroker/internal/backoff"
	"github.com/tgbroker/tgbroker/internal/dial/dialflags"
	tgbrokerv1 "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

const (
	defaultTimeout = 30 * time.Second
	// defaultWaitTimeout is for a command that waits for AWS. It outlasts a group's default deregistration delay.
	defaultWaitTimeout = 10 * time.Minute
	// reconnectPause keeps a connection that breaks at once from being opened in a tight loop.
	reconnectPause = 250 * time.Millisecond
)

// remote is what the commands that call a broker share: the connection flags and the output.
type remote struct {
	out *printer

	flags   *pflag.FlagSet
	dial    *dialflags.Flags
	timeout time.Duration
}

func newRemote(getenv func(string) string, out *printer) *remote {
	r := &remote{out: out, flags: pflag.NewFlagSet("connection", pflag.ContinueOnError)}
	r.dial = dialflags.Add(r.flags, getenv)
	r.dial.AddAWSIdentity()
	r.flags.DurationVar(&r.timeout, "timeout", defaultTimeout, "time limit for the whole command; one that waits or reads many groups has 10m unless this is given")
	return r
}

func (r *remote) addFlags(cmd *cobra.Command) {
	cmd.Flags().AddFlagSet(r.flags)
	r.out.addFlag(cmd)
	completeFlag(cmd, "broker", dialflags.DefaultBroker)
	completeFlag(cmd, "timeout", "10s", "30s", "2m")
	completeFlag(cmd, "server-name")
	completeFlag(cmd, "aws-audience")
}

// sender is the part of a command that needs a broker. Its command has parsed the arguments already.
type sender interface {
	// send makes the command's calls and prints their results.
	send(ctx context.Context, broker tgbrokerv1.BrokerServiceClient) error
}

// call connects to the active replica and runs the sender, all within --timeout.
func (r *remote) call(ctx context.Context, s sender) error {
	options, err := r.options()
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	connecting, cancelConnecting := context.WithTimeout(ctx, r.stepTimeout())
	defer cancelConnecting()
	broker, err := client.Connect(connecting, options)
	if err != nil {
		return err
	}
	defer broker.Close()
	return r.explain(s.send(ctx, broker))
}

// allowLongWait gives the command the default timeout of one that waits.
func (r *remote) allowLongWait() {
	if !r.flags.Changed("timeout") {
		r.timeout = defaultWaitTimeout
	}
}

// stepTimeout bounds the connecting, or a single write, of a command that may then wait for long.
func (r *remote) stepTimeout() time.Duration {
	if r.flags.Changed("timeout") {
		return r.timeout
	}
	return defaultTimeout
}

// resumable is a sender that can go on where a lost connection stopped it.
type resumable interface {
	sender
	// begun reports whether the broker has answered it yet.
	begun() bool
}

// callUntilDone is like call, but once the sender has begun, it connects again after a restart or a takeover.
func (r *remote) callUntilDone(ctx context.Context, s resumable) error {
	if r.timeout <= 0 {
		return r.call(ctx, s) // It names the fault.
	}
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	for told := false; ; told = true {
		err := r.call(ctx, s)
		if !s.begun() || !client.Retryable(err) {
			return err
		}
		if !told {
			r.out.notice("broker: " + describeStatus(status.Convert(err)) + "; trying again")
		}
		if !backoff.Sleep(ctx, 4*reconnectPause) {
			return err
		}
	}
}

// explain rewords the failures that come from gRPC itself and not from the broker.
func (r *remote) explain(err error) error {
	st, ok := status.FromError(err)
	if !ok || len(st.Proto().GetDetails()) > 0 {
		return err
	}
	const retry = "A write may or may not have happened, and is safe to repeat"
	switch st.Code() {
	case codes.DeadlineExceeded:
		return status.Errorf(st.Code(), "the broker did not answer within --timeout %v. %s", r.timeout, retry)
	case codes.Unavailable:
		return status.Errorf(st.Code(), "lost the connection to the broker (%s). %s", st.Message(), retry)
	case codes.Unimplemented:
		return status.Errorf(st.Code(), "the server lacks this call (%s): check --broker, and the broker's version", st.Message())
	default:
		return err
	}
}

func (r *remote) options() (client.Options, error) {
	given, err := r.dial.Options()
	if err != nil {
		return client.Options{}, usageError{err}
	}
	if r.timeout <= 0 {
		return client.Options{}, usagef("--timeout must be more than zero")
	}
	if r.flags.Changed("aws-audience") && !given.AWSIdentity {
		return client.Options{}, usagef("--aws-audience has an effect only with --aws-identity: add that, or drop it")
	}
	options := dialflags.ClientOptions(given)
	if given.AWSIdentity {
		options.TokenSource = (&awsidentity.Source{Audience: given.AWSAudience}).Token
	}
	return options, nil
}
