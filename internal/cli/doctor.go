package cli

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"
	"google.golang.org/protobuf/encoding/protojson"

	"github.com/tgbroker/tgbroker/internal/app"
	"github.com/tgbroker/tgbroker/internal/diagnose"
	"github.com/tgbroker/tgbroker/internal/server"
	tgbrokerv1 "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
)

type findingReport struct {
	Subject string            `json:"subject"`
	Checks  []json.RawMessage `json:"checks"`
}

func newDoctor(out *printer) *cobra.Command {
	options := app.Options{Log: slog.New(slog.DiscardHandler)}
	cmd := &cobra.Command{
		Use:   "doctor --config FILE",
		Short: "Check every account, issuer, certificate and the store, with no server running",
		Long: `Check every account, issuer, certificate and the store, with no server running. Run it
where the broker will run, with its AWS identity. It changes nothing, and exits 1 if a check fails.`,
		Example: `  broker doctor --config broker.yaml`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			findings, err := app.Doctor(cmd.Context(), options, func(f app.Finding, done, total int) {
				verdict := "no failure"
				if failed := diagnose.FirstFailure(f.Checks); failed != "" {
					verdict = string(failed) + " failed"
				}
				out.notice(fmt.Sprintf("[%d/%d] %s: %s", done, total, f.Subject, verdict))
			})
			if err != nil {
				return err
			}
			return out.findings(findings)
		},
	}
	requireConfig(cmd, &options.ConfigPath)
	out.addFlag(cmd)
	return cmd
}

func (p *printer) findings(findings []app.Finding) error {
	var all []*tgbrokerv1.Check
	var sections []string
	reports := make([]findingReport, len(findings))
	for i, finding := range findings {
		first := len(all)
		reports[i].Subject = finding.Subject
		for _, check := range finding.Checks {
			all = append(all, server.CheckMessage(check))
			encoded, err := protojson.Marshal(all[len(all)-1])
			if err != nil {
				return err
			}
			reports[i].Checks = append(reports[i].Checks, encoded)
		}
		sections = append(sections, escape(finding.Subject)+"\n"+checklist(all[first:]))
	}
	if err := report(p, reports, strings.TrimSuffix(strings.Join(sections, "\n"), "\n")); err != nil {
		return err
	}
	return failedChecks(all)
}
