package main

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"flag"
	"fmt"
	"io"
	"regexp"
	"time"

	"github.com/tgbroker/tgbroker/internal/model"
)

// runID is in the name and the tags of everything that one run creates.
type runID string

// organizationID is such as o-a1b2c3d4e5.
type organizationID string

var (
	runIDSyntax        = regexp.MustCompile(`^[0-9a-f]{12}$`)
	organizationSyntax = regexp.MustCompile(`^o-[a-z0-9]{10,32}$`)
)

func newRunID() runID {
	raw := make([]byte, 6)
	rand.Read(raw)
	return runID(hex.EncodeToString(raw))
}

type options struct {
	lane model.Lane
	yes  bool
	run  runID
	// removeOnly means that run is an earlier one.
	removeOnly bool

	loadBalancer, throttle, waitForExpiry bool
	// organization is empty unless the user has named the account's.
	organization organizationID
	// patience is how long AWS may take to show a change.
	patience time.Duration
}

func parseOptions(args []string, usage io.Writer) (options, error) {
	var opts options
	flags := flag.NewFlagSet("conformance", flag.ContinueOnError)
	flags.SetOutput(usage)
	account := flags.String("account", "", "the `ID` of the sandbox account (required)")
	region := flags.String("region", "", "the `REGION` to work in (required)")
	remove := flags.String("remove", "", "check nothing, and remove what the run with this `ID` has left")
	organization := flags.String("organization", "", "the `ID` of the account's organization, for the checks that need it")
	flags.BoolVar(&opts.yes, "yes", false, "go ahead; without it the plan is printed and no call is made")
	flags.BoolVar(&opts.loadBalancer, "load-balancer", false, "also create an internal Application Load Balancer, which costs money")
	flags.BoolVar(&opts.throttle, "throttle", false, "also use up the account's ELB rate limit in the region, for a few seconds")
	flags.BoolVar(&opts.waitForExpiry, "wait-for-expiry", false, "also wait about 20 minutes for a session to expire")
	flags.DurationVar(&opts.patience, "patience", 2*time.Minute, "how long AWS may take to show a change")
	if err := flags.Parse(args); err != nil {
		return options{}, err
	}
	switch {
	case flags.NArg() > 0:
		return options{}, fmt.Errorf("%s is not a flag; see --help", model.Quote(flags.Arg(0)))
	case *account == "":
		return options{}, errors.New("give the id of a sandbox account with --account")
	case *region == "":
		return options{}, errors.New("give the region to work in with --region")
	case *organization != "" && !organizationSyntax.MatchString(*organization):
		return options{}, fmt.Errorf("--organization: %s is not an id such as o-a1b2c3d4e5", model.Quote(*organization))
	case opts.patience < time.Second || opts.patience > 10*time.Minute:
		return options{}, errors.New("--patience must be from 1s to 10m")
	}
	var err error
	opts.lane.Account, err = model.ParseAccountID(*account)
	if err != nil {
		return options{}, fmt.Errorf("--account: %w", err)
	}
	opts.lane.Region, err = model.ParseRegion(*region)
	if err != nil {
		return options{}, fmt.Errorf("--region: %w", err)
	}
	opts.organization, opts.run = organizationID(*organization), newRunID()
	// An empty --remove, as from an unset variable, must not start a new run.
	flags.Visit(func(given *flag.Flag) { opts.removeOnly = opts.removeOnly || given.Name == "remove" })
	if opts.removeOnly {
		if !runIDSyntax.MatchString(*remove) {
			return options{}, fmt.Errorf("--remove: %s is not a run's id, which is the 12 hex digits in the tag %s", model.Quote(*remove), runTag)
		}
		opts.run = runID(*remove)
	}
	return opts, nil
}

func (o options) removalFlags() string {
	return fmt.Sprintf("--account %s --region %s --remove %s --yes", o.lane.Account, o.lane.Region, o.run)
}
