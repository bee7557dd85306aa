package cli

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	tgbrokerv1 "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

func newDiagnose(c *client) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "diagnose GROUP [ID[:PORT]]",
		Short: "Check each hop from you to a target, and say what to mend",
		Long: `Check each hop from you to a target, and say what to mend. It changes nothing. Without a
target it takes one of the group's unhealthy ones. It exits 1 if a check fails.` + argumentsHelp,
		Example: `  broker diagnose 222222222222/us-east-1/shop
  broker diagnose 222222222222/us-east-1/shop 10.50.0.7:8080 -o json`,
		Args: func(cmd *cobra.Command, args []string) error {
			if len(args) < 2 {
				return wantArgs("GROUP")(cmd, args)
			}
			return wantArgs("GROUP", "ID[:PORT]")(cmd, args)
		},
		ValidArgsFunction: c.completeGroup,
		RunE: func(cmd *cobra.Command, args []string) error {
			request := &tgbrokerv1.DiagnoseRequest{TargetGroup: args[0]}
			targets, err := parseTargets(args[1:])
			if err != nil {
				return err
			} else if len(targets) > 0 {
				request.Target = targets[0]
			}
			return c.call(cmd.Context(), func(ctx context.Context, broker tgbrokerv1.BrokerServiceClient) error {
				response, err := broker.Diagnose(ctx, request)
				if err != nil {
					return err
				}
				if c.out.format == formatJSON {
					err = c.out.protoJSON(response)
				} else {
					_, err = io.WriteString(c.out.stdout, checklist(response.GetChecks()))
				}
				if err != nil {
					return err
				}
				return failedChecks(response.GetChecks())
			})
		},
	}
	c.addFlags(cmd)
	return cmd
}

func statusWord(check *tgbrokerv1.Check) string {
	return strings.TrimPrefix(check.GetStatus().String(), "CHECK_STATUS_")
}

// checklist keeps each line of a fix to itself, so that a command can be copied.
func checklist(checks []*tgbrokerv1.Check) string {
	var text strings.Builder
	for _, check := range checks {
		detail := check.GetDetail()
		if check.GetReason() != "" {
			detail = check.GetReason() + ": " + detail
		}
		fmt.Fprintf(&text, "%-8s %-16s %s\n", statusWord(check), escape(check.GetName()), escape(detail))
		label := "fix:"
		for line := range strings.Lines(check.GetFix()) {
			fmt.Fprintf(&text, "%25s %s\n", label, escape(strings.TrimSuffix(line, "\n")))
			label = ""
		}
	}
	return text.String()
}

func failedChecks(checks []*tgbrokerv1.Check) error {
	var names []string
	for _, check := range checks {
		if check.GetStatus() == tgbrokerv1.CheckStatus_CHECK_STATUS_FAIL {
			names = append(names, check.GetName())
		}
	}
	if len(names) == 0 {
		return nil
	}
	return fmt.Errorf("%s failed, the first being %s", count(len(names), "check"), names[0])
}
