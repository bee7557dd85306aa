package cli

import (
	"context"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/tgbroker/tgbroker/internal/cli/dial"
	tgbrokerv1 "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

const (
	defaultBroker  = "127.0.0.1:8443"
	defaultTimeout = 30 * time.Second
)

// client is what the commands that call a broker share.
type client struct {
	getenv func(string) string
	out    *printer

	flags     *pflag.FlagSet
	addresses string
	timeout   time.Duration
	given     dial.Options
}

func newClient(getenv func(string) string, out *printer) *client {
	c := &client{getenv: getenv, out: out, flags: pflag.NewFlagSet("client", pflag.ContinueOnError)}
	f := c.flags
	f.StringVar(&c.addresses, "broker", defaultBroker, "the broker's `HOST:PORT`; of several, with commas, the first that connects")
	f.StringVar(&c.given.TokenFile, "token-file", "", "`FILE` with a bearer token")
	f.StringVar(&c.given.CAFile, "ca-file", "", "PEM `FILE` of the CA to trust in place of the system's")
	f.StringVar(&c.given.CertFile, "cert-file", "", "PEM `FILE` of a client certificate")
	f.StringVar(&c.given.KeyFile, "key-file", "", "PEM `FILE` of that certificate's key")
	f.BoolVar(&c.given.Plaintext, "plaintext", false, "connect without TLS")
	for _, name := range flagsWithVariables {
		f.Lookup(name).Usage += " [$" + variableFor(name) + "]"
	}
	f.StringVar(&c.given.ServerName, "server-name", "", "`NAME` to expect in the broker's certificate, if not its host")
	f.DurationVar(&c.timeout, "timeout", defaultTimeout, "time limit for the whole command")
	return c
}

var (
	flagsWithVariables = []string{"broker", "token-file", "ca-file", "cert-file", "key-file", "plaintext"}
	tlsFlags           = []string{"ca-file", "cert-file", "key-file", "server-name"}
)

func variableFor(flag string) string {
	return "TGBROKER_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

func (c *client) addFlags(cmd *cobra.Command) {
	cmd.Flags().AddFlagSet(c.flags)
	c.out.addFlag(cmd)
	completeFlag(cmd, "broker", defaultBroker)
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

// options merges the flags with the environment, and checks that they fit together.
func (c *client) options() (dial.Options, error) {
	for _, name := range flagsWithVariables {
		flag, value := c.flags.Lookup(name), c.getenv(variableFor(name))
		// Setting the value directly leaves Changed to mean "given as a flag".
		if !flag.Changed && value != "" && flag.Value.Set(value) != nil {
			return dial.Options{}, usagef("%s is %q: want true or false", variableFor(name), value)
		}
	}
	options := c.given
	if err := c.settleTransport(&options); err != nil {
		return dial.Options{}, err
	}
	if (options.CertFile == "") != (options.KeyFile == "") {
		return dial.Options{}, usagef("--cert-file and --key-file go together")
	}
	if c.timeout <= 0 {
		return dial.Options{}, usagef("--timeout must be more than zero")
	}
	for address := range strings.SplitSeq(c.addresses, ",") {
		address = strings.TrimSpace(address)
		if !isHostPort(address) {
			return dial.Options{}, usagef("%s: %q is not HOST:PORT, such as %s", c.source("broker"), address, defaultBroker)
		}
		options.Addresses = append(options.Addresses, address)
	}
	return options, nil
}

// settleTransport decides between plaintext and TLS settings that ask for both.
// A flag beats a variable; two of a kind are an error.
func (c *client) settleTransport(options *dial.Options) error {
	if !options.Plaintext {
		return nil
	}
	rival := ""
	for _, name := range tlsFlags {
		if flag := c.flags.Lookup(name); flag.Value.String() != "" && (rival == "" || flag.Changed) {
			rival = name
		}
	}
	switch {
	case rival == "":
	case c.flags.Changed(rival) == c.flags.Changed("plaintext"):
		return usagef("%s turns TLS off, but %s needs it: drop one", c.source("plaintext"), c.source(rival))
	case c.flags.Changed(rival):
		options.Plaintext = false
	default:
		*options = dial.Options{Plaintext: true, TokenFile: options.TokenFile}
	}
	return nil
}

// source names the flag or the variable that a setting came from.
func (c *client) source(flag string) string {
	if c.flags.Changed(flag) {
		return "--" + flag
	}
	return variableFor(flag)
}

func isHostPort(address string) bool {
	host, port, err := net.SplitHostPort(address)
	if err != nil || strings.ContainsAny(host, "/ ") {
		return false
	}
	number, err := strconv.ParseUint(port, 10, 16)
	return err == nil && number > 0
}
