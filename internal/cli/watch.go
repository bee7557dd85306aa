package cli

import (
	"context"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	tgbrokerv1 "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

func newWatch(c *client) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "watch GROUP [ID[:PORT]...]",
		Short: "Show a group's targets, and then each change, until interrupted",
		Long:  "Show a group's targets, and then each change, until interrupted. --timeout bounds only\nthe wait for the first answer." + argumentsHelp,
		Example: `  broker watch 222222222222/us-east-1/shop
  broker watch 222222222222/us-east-1/shop 10.50.0.7:8080 -o json`,
		Args:              wantArgs("GROUP..."),
		ValidArgsFunction: c.completeGroup,
		RunE: func(cmd *cobra.Command, args []string) error {
			targets, err := parseTargets(args[1:])
			if err != nil {
				return err
			}
			running, release := untilStopped(cmd.Context())
			defer release()
			err = c.call(running, func(opening context.Context, broker tgbrokerv1.BrokerServiceClient) error {
				return c.watch(running, opening, broker, &tgbrokerv1.WatchRequest{TargetGroup: args[0], Targets: targets})
			})
			if running.Err() != nil {
				return nil // An interruption is how a watch ends.
			}
			return err
		},
	}
	c.addFlags(cmd)
	return cmd
}

// watch prints updates while running lasts, if the first comes while opening does.
func (c *client) watch(running, opening context.Context, broker tgbrokerv1.BrokerServiceClient, request *tgbrokerv1.WatchRequest) error {
	ctx, cancel := context.WithCancel(running)
	defer cancel()
	opened := context.AfterFunc(opening, cancel)
	stream, err := broker.Watch(ctx, request)
	for err == nil {
		var update *tgbrokerv1.WatchResponse
		if update, err = stream.Recv(); err == nil {
			opened()
			err = c.out.update(update)
		}
	}
	if status.Code(err) == codes.Canceled && opening.Err() != nil {
		return status.FromContextError(opening.Err()).Err()
	}
	return err
}

// update prints a snapshot as a table, and each change as a line with the time.
func (p *printer) update(update *tgbrokerv1.WatchResponse) error {
	rows := targetTable(update.GetTargets())
	if update.GetSnapshot() || p.format == formatJSON {
		return p.response(update, rows)
	}
	rows = rows[1:]
	for _, target := range update.GetRemoved() {
		rows.add(formatTarget(target), "-", "removed")
	}
	var text strings.Builder
	for line := range strings.Lines(rows.String()) {
		fmt.Fprint(&text, time.Now().Format(time.TimeOnly), "  ", line)
	}
	_, err := io.WriteString(p.stdout, text.String())
	return err
}
