// Package process tests the built programs: their signals, files and output.
package process

import (
	"testing"

	"github.com/tgbroker/tgbroker/test/rig"
)

func TestMain(m *testing.M) { rig.Main(m) }
