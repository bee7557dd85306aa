package cli

import (
	"fmt"
	"os"
	"os/signal"
	"runtime/debug"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/tgbroker/tgbroker/internal/app"
	"github.com/tgbroker/tgbroker/internal/buildinfo"
)

type serveCommand struct {
	process               Process
	out                   *printer
	logs                  logSettings
	configPath, advertise string
	profiles              bool
}

func newServe(process Process, out *printer) *cobra.Command {
	c := &serveCommand{process: process, out: out, logs: logSettings{level: "info", format: logJSON}}
	cmd := &cobra.Command{
		Use:   "serve --config FILE",
		Short: "Run the broker",
		Long: `Run the broker. SIGHUP reloads the configuration. SIGINT or SIGTERM stops the broker
gracefully, and a second one stops it at once.`,
		Example: `  broker serve --config broker.yaml
  broker serve --config broker.yaml --log-level debug --log-format text`,
		RunE: c.run,
	}
	cmd.Flags().StringVar(&c.advertise, "advertise", "",
		"`HOST:PORT` that standbys give for this replica while it is active; by default its host name and port")
	cmd.Flags().BoolVar(&c.profiles, "pprof", false, "serve /debug/pprof/ on the admin port")
	completeFlag(cmd, "advertise")
	requireConfig(cmd, &c.configPath)
	c.logs.addFlags(cmd)
	return cmd
}

func (c *serveCommand) run(cmd *cobra.Command, _ []string) error {
	ctx, stop := untilStopped(cmd.Context())
	defer stop()
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(25) // Most of a large broker's memory is long-lived, and Go's default would double it.
	}
	reload := make(chan os.Signal, 1)
	signal.Notify(reload, syscall.SIGHUP)
	defer signal.Stop(reload)
	log := c.logs.start(c.out)
	return app.Serve(ctx, app.Options{
		ConfigPath: c.configPath,
		Log:        log.Logger,
		LogQueue:   log.Queue,
		Stdout:     c.process.Stdout,
		Version:    buildinfo.Version(),
		Reload:     reload,
		Advertise:  c.advertise,
		Profiles:   c.profiles,
		Traces:     true,
	})
}

type devCommand struct {
	process Process
	out     *printer
	logs    logSettings
	options app.DevOptions
}

func newDev(process Process, out *printer) *cobra.Command {
	c := &devCommand{process: process, out: out, logs: logSettings{level: "warn", format: logText}}
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Run a broker on loopback, against a built-in AWS simulator",
		Long: `Run a broker on loopback, against a built-in AWS simulator. It needs no configuration
and no AWS account, and prints commands to try.`,
		Example:           "  broker dev\n  broker dev --listen 127.0.0.1:9443",
		Args:              wantArgs(),
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              c.run,
	}
	cmd.Flags().StringVar(&c.options.Listen, "listen", "", "`HOST:PORT` for the gRPC API, in place of the default")
	cmd.Flags().StringVar(&c.options.AdminListen, "admin-listen", "", "`HOST:PORT` for metrics and health, in place of the default")
	completeFlag(cmd, "listen")
	completeFlag(cmd, "admin-listen")
	c.logs.addFlags(cmd)
	return cmd
}

func (c *devCommand) run(cmd *cobra.Command, _ []string) error {
	ctx, stop := untilStopped(cmd.Context())
	defer stop()
	log := c.logs.start(c.out)
	c.options.Log = log.Logger
	c.options.LogQueue = log.Queue
	c.options.Stdout = c.process.Stdout
	c.options.Version = buildinfo.Version()
	c.options.Program = c.process.Args[0]
	return app.Dev(ctx, c.options)
}

// requireConfig makes cmd take --config, and no arguments.
func requireConfig(cmd *cobra.Command, path *string) { requireConfigAnd(cmd, path, wantArgs()) }

// requireConfigAnd makes cmd take --config, and the arguments that checkArgs accepts.
func requireConfigAnd(cmd *cobra.Command, path *string, checkArgs cobra.PositionalArgs) {
	cmd.Flags().StringVar(path, "config", "", "the configuration `FILE` (required)")
	_ = cmd.MarkFlagFilename("config", "yaml", "yml") // It fails only for an unknown flag.
	cmd.ValidArgsFunction = cobra.NoFileCompletions
	cmd.Args = func(cmd *cobra.Command, args []string) error {
		if *path == "" {
			return usagef("missing --config FILE")
		}
		return checkArgs(cmd, args)
	}
}

func count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprintf("%d %s", n, noun)
}
