package cli

import (
	"runtime"

	"github.com/spf13/cobra"

	"github.com/tgbroker/tgbroker/internal/buildinfo"
)

type versionReport struct {
	Version  string `json:"version"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
}

func newVersion(out *printer) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "version",
		Short:             "Show this program's version",
		Example:           "  broker version\n  broker version -o json",
		Args:              wantArgs(),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(*cobra.Command, []string) error {
			v := versionReport{Version: buildinfo.Version(), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
			return report(out, v, "broker "+v.Version)
		},
	}
	out.addFlag(cmd)
	return cmd
}
