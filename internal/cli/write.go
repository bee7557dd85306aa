package cli

import (
	"context"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"google.golang.org/protobuf/types/known/durationpb"

	tgbrokerv1 "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

const argumentsHelp = `

GROUP is a target group's ARN, or ACCOUNT/REGION/NAME. ID is an IP address, an
instance id, an ALB ARN or a Lambda function ARN. PORT defaults to the group's.
Before a port, an IPv6 address goes in brackets. A number after a Lambda ARN is
the function's version.`

// write is what register, deregister and restore have in common.
type write struct {
	group          string
	targets        []*tgbrokerv1.Target
	instance, note string
	dryRun         bool
}

type sendWrite func(context.Context, tgbrokerv1.BrokerServiceClient, write) (writeResponse, error)

// newWrite completes a command that takes GROUP ID[:PORT]... and prints results.
func newWrite(c *client, cmd *cobra.Command, send sendWrite) *cobra.Command {
	var w write
	cmd.Use += " GROUP ID[:PORT]..."
	cmd.Long += argumentsHelp
	cmd.Args = wantArgs("GROUP", "ID[:PORT]...")
	cmd.ValidArgsFunction = c.completeGroup
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		w.group = args[0]
		var err error
		if w.targets, err = parseTargets(args[1:]); err != nil {
			return err
		}
		return c.call(cmd.Context(), func(ctx context.Context, broker tgbrokerv1.BrokerServiceClient) error {
			response, err := send(ctx, broker, w)
			if err != nil {
				return err
			}
			return c.out.results(response)
		})
	}

	addHolderFlags(cmd, &w.instance, &w.note, &w.dryRun)
	c.addFlags(cmd)
	return cmd
}

// addHolderFlags adds the flags of every command that changes claims.
func addHolderFlags(cmd *cobra.Command, instance, note *string, dryRun *bool) {
	flags := cmd.Flags()
	flags.StringVar(instance, "instance", "", "`NAME` that tells apart holders with one principal; release with the same one")
	flags.StringVar(note, "note", "", "free `TEXT` for the audit line")
	flags.BoolVar(dryRun, "dry-run", false, "check everything and change nothing (also --validate-only)")
	flags.SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if name == "validate-only" {
			return "dry-run"
		}
		return pflag.NormalizedName(name)
	})
	completeFlag(cmd, "instance")
	completeFlag(cmd, "note")
}

func addTTL(cmd *cobra.Command, ttl **durationpb.Duration) {
	cmd.Flags().Func("ttl", "make a lease of this `DURATION`, 5s to 24h; running the command again renews it", func(text string) error {
		d, err := time.ParseDuration(text)
		*ttl = durationpb.New(d)
		return err
	})
	completeFlag(cmd, "ttl", "60s", "10m", "1h")
}

func newRegister(c *client) *cobra.Command {
	var zone, quicServerID string
	var ttl *durationpb.Duration
	cmd := newWrite(c, &cobra.Command{
		Use:   "register",
		Short: "Claim targets and register them in a group",
		Long:  "Claim targets and register them. A target stays registered while anyone claims it.",
		Example: `  broker register 222222222222/us-east-1/shop 10.50.0.7 10.50.0.8:9000
  broker register 222222222222/us-east-1/shop 10.50.0.9 --ttl 1h --note 'load test'
  broker register 222222222222/us-east-1/shop-v6 '[2001:db8::7]:8080' --dry-run`,
	}, func(ctx context.Context, broker tgbrokerv1.BrokerServiceClient, w write) (writeResponse, error) {
		for _, target := range w.targets {
			target.AvailabilityZone, target.QuicServerId = zone, quicServerID
		}
		return broker.Register(ctx, &tgbrokerv1.RegisterRequest{
			TargetGroup: w.group, Targets: w.targets, Instance: w.instance, Note: w.note, ValidateOnly: w.dryRun, Ttl: ttl,
		})
	})
	addTTL(cmd, &ttl)
	cmd.Flags().StringVar(&zone, "zone", "", "availability `ZONE`, or all; by default the broker chooses")
	cmd.Flags().StringVar(&quicServerID, "quic-server-id", "", "server `ID` for a QUIC group: 0x and 16 hex digits")
	completeFlag(cmd, "zone", "all")
	completeFlag(cmd, "quic-server-id")
	return cmd
}

func newDeregister(c *client) *cobra.Command {
	var evict, keepRegistered bool
	cmd := newWrite(c, &cobra.Command{
		Use:   "deregister",
		Short: "Release your claims, and remove targets that nobody else claims",
		Long: `Release your claims, and remove the targets that nobody else claims. With --evict,
remove them whoever claims them; their holders cannot put them back until restore.`,
		Example: `  broker deregister 222222222222/us-east-1/shop 10.50.0.7
  broker deregister 222222222222/us-east-1/shop 10.50.0.8:9000 --evict --note 'serving errors'`,
	}, func(ctx context.Context, broker tgbrokerv1.BrokerServiceClient, w write) (writeResponse, error) {
		return broker.Deregister(ctx, &tgbrokerv1.DeregisterRequest{
			TargetGroup: w.group, Targets: w.targets, Instance: w.instance, Note: w.note, ValidateOnly: w.dryRun,
			Evict: evict, KeepRegistered: keepRegistered,
		})
	})
	cmd.Flags().BoolVar(&evict, "evict", false, "remove the targets whoever claims them")
	cmd.Flags().BoolVar(&keepRegistered, "keep-registered", false, "drop your claim (with --evict, every claim) and leave AWS alone")
	return cmd
}

func newRestore(c *client) *cobra.Command {
	return newWrite(c, &cobra.Command{
		Use:     "restore",
		Short:   "End an eviction",
		Long:    "End an eviction. A target is registered again if a claim on it remains.",
		Example: `  broker restore 222222222222/us-east-1/shop 10.50.0.8:9000 --note 'fixed'`,
	}, func(ctx context.Context, broker tgbrokerv1.BrokerServiceClient, w write) (writeResponse, error) {
		return broker.Restore(ctx, &tgbrokerv1.RestoreRequest{
			TargetGroup: w.group, Targets: w.targets, Instance: w.instance, Note: w.note, ValidateOnly: w.dryRun,
		})
	})
}
