// Command broker is the tgbroker server and its operator CLI.
package main

import (
	"context"
	"os"

	"github.com/tgbroker/tgbroker/internal/cli"
)

func main() {
	process := cli.Process{Args: os.Args, Getenv: os.Getenv, Stdout: os.Stdout, Stderr: os.Stderr}
	os.Exit(cli.Run(context.Background(), process))
}
