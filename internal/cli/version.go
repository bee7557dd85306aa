package cli

import (
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
)

// Version is set by a release build:
//
//	go build -ldflags "-X github.com/tgbroker/tgbroker/internal/cli.Version=v1.2.3"
var Version string

func currentVersion() string {
	if Version != "" {
		return Version
	}
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return build.Main.Version
	}
	return "(devel)"
}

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
			v := versionReport{Version: currentVersion(), Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
			return report(out, v, "broker "+v.Version)
		},
	}
	out.addFlag(cmd)
	return cmd
}
