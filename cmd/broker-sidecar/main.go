// Command broker-sidecar keeps its pod registered in load balancers, through a broker.
package main

import (
	"os"

	"github.com/tgbroker/tgbroker/internal/sidecar"
)

func main() { os.Exit(sidecar.Main(os.Args[1:])) }
