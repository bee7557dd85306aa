package cli

import (
	"context"
	"strings"

	"github.com/spf13/cobra"

	tgbrokerv1 "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

func newList(c *client) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "list GROUP",
		Short: "Show a group's targets, their health and who claims them",
		Long: `Show a group's targets, their health and who claims them, one line for each claim.

GROUP is a target group's ARN, or ACCOUNT/REGION/NAME.`,
		Example: `  broker list 222222222222/us-east-1/shop
  broker list 222222222222/us-east-1/shop -o json`,
		Args:              wantArgs("GROUP"),
		ValidArgsFunction: c.completeGroup,
		RunE: func(cmd *cobra.Command, args []string) error {
			return c.call(cmd.Context(), func(ctx context.Context, broker tgbrokerv1.BrokerServiceClient) error {
				all, err := listTargets(ctx, broker, args[0])
				if err != nil {
					return err
				}
				return c.out.response(all, targetTable(all.GetTargets()))
			})
		},
	}
	c.addFlags(cmd)
	return cmd
}

// listTargets returns every page as one response.
func listTargets(ctx context.Context, broker tgbrokerv1.BrokerServiceClient, group string) (*tgbrokerv1.ListResponse, error) {
	all := &tgbrokerv1.ListResponse{}
	for token := ""; ; {
		page, err := broker.List(ctx, &tgbrokerv1.ListRequest{TargetGroup: group, PageToken: token})
		if err != nil {
			return nil, err
		}
		all.Targets = append(all.Targets, page.GetTargets()...)
		if token = page.GetNextPageToken(); token == "" {
			return all, nil
		}
	}
}

func targetTable(targets []*tgbrokerv1.TargetStatus) table {
	rows := table{{"TARGET", "ZONE", "STATE", "REASON", "CLAIM", "HOLDER", "NOTE"}}
	for _, t := range targets {
		addRow := func(claim, holder, note string) {
			rows.add(formatTarget(t.GetTarget()), orDash(t.GetTarget().GetAvailabilityZone()),
				orDash(t.GetState()), orDash(t.GetReason()), claim, holder, note)
		}
		for _, claim := range t.GetClaims() {
			addRow(claimState(claim), claimHolder(claim), claimNote(claim))
		}
		switch {
		case len(t.GetClaims()) > 0:
		case t.GetUnmanaged():
			addRow("unmanaged", "-", "")
		default:
			addRow("-", "-", "")
		}
	}
	return rows
}

func claimState(claim *tgbrokerv1.Claim) string {
	state := "held"
	switch {
	case claim.GetEvicted():
		state = "evicted"
	case claim.GetReleasing():
		state = "releasing"
	case claim.GetLapsed():
		state = "lapsed"
	case claim.GetPending():
		state = "pending"
	case claim.GetExpireTime() != nil:
		state = "leased"
	}
	if claim.GetUnauthorized() {
		state += ",unauthorized"
	}
	return state
}

func claimHolder(claim *tgbrokerv1.Claim) string {
	holder := claim.GetPrincipal()
	if claim.GetPod() != "" {
		holder += " pod=" + claim.GetPod()
	}
	if claim.GetInstance() != "" {
		holder += " instance=" + claim.GetInstance()
	}
	return holder
}

func claimNote(claim *tgbrokerv1.Claim) string {
	if !claim.GetEvicted() {
		return claim.GetNote()
	}
	eviction := "evicted by " + claim.GetEvictedBy()
	if claim.GetEvictionNote() != "" {
		eviction += ": " + claim.GetEvictionNote()
	}
	return strings.TrimSpace(claim.GetNote() + " (" + eviction + ")")
}
