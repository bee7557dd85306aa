// Command broker-controller keeps the targets of TargetGroupBindings registered, through a broker.
package main

import (
	"os"

	"github.com/tgbroker/tgbroker/internal/controller"
)

func main() { os.Exit(controller.Main(os.Args[1:])) }
