// Command conformance checks what the broker assumes of AWS, in a sandbox account.
//
// It creates a few resources, tags each with the id of the run, puts the broker's
// own AWS layer to work on them, and removes them. docs/conformance.md is its manual.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/aws/aws-sdk-go-v2/aws"

	"github.com/tgbroker/tgbroker/internal/aws/awsidentity"
	"github.com/tgbroker/tgbroker/internal/aws/awstransport"
)

type exitCode int

const (
	exitOK exitCode = iota
	exitDiffered
	// exitRefused means that the program has created and removed nothing.
	exitRefused
	// exitUnfinished means that a check could not be made, or that something may be left in the account.
	exitUnfinished
)

// environment is what the program takes from outside.
type environment struct {
	stdout     io.Writer
	loadConfig func(context.Context) (aws.Config, error)
	// dial is nil for the network.
	dial   awstransport.Dialer
	checks []check
}

func main() {
	env := environment{stdout: os.Stdout, loadConfig: awsidentity.LoadConfig, checks: allChecks}
	os.Exit(int(run(untilSignal(), os.Args[1:], env)))
}

// untilSignal returns a context that ends at the first signal. Only a second
// SIGINT ends the process, so that a closed terminal or pipe does not stop the removal.
func untilSignal() context.Context {
	signal.Ignore(syscall.SIGPIPE)
	signals := make(chan os.Signal, 2)
	signal.Notify(signals, syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP)
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		<-signals
		cancel()
		for received := range signals {
			if received == syscall.SIGINT {
				os.Exit(int(exitUnfinished))
			}
		}
	}()
	return ctx
}

func run(ctx context.Context, args []string, env environment) exitCode {
	out := &printer{to: env.stdout}
	opts, err := parseOptions(args, env.stdout)
	if errors.Is(err, flag.ErrHelp) {
		return exitOK
	}
	if err != nil {
		out.printf("Refused: %v.", err)
		return exitRefused
	}
	printPlan(out, opts)
	if !opts.yes {
		out.printf("No call was made. Add --yes to go ahead.")
		return exitRefused
	}
	s, err := connect(ctx, opts, env, out)
	if err != nil {
		out.printf("Refused: %v.", err)
		return exitRefused
	}
	defer s.closeConnections()

	code := exitOK
	if !opts.removeOnly {
		out.printf("If this run is killed, remove what it leaves with: %s", opts.removalFlags())
		code = s.setUpAndCheck(ctx, env.checks)
	}
	if err := s.removeAll(context.WithoutCancel(ctx)); err != nil {
		out.printf("Some resources may be left:\n%v\nTry again with: %s", err, opts.removalFlags())
		return exitUnfinished
	}
	out.printf("Nothing of run %s is left in %s.", opts.run, opts.lane.Region)
	return code
}

func (s *suite) setUpAndCheck(ctx context.Context, checks []check) exitCode {
	var results tally
	err := catchPanic(func() error {
		if err := s.setUp(ctx); err != nil {
			return err
		}
		results = s.runChecks(ctx, checks)
		return ctx.Err()
	})
	if err != nil {
		s.out.printf("The run stopped early: %v", err)
		return exitUnfinished
	}
	s.out.printf("\n%s\n", results)
	return results.exitCode()
}

// catchPanic turns a panic into an error, since the resources must still be removed.
func catchPanic(work func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return work()
}
