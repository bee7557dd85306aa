//go:build e2e

package e2e

import (
	"strings"
	"testing"

	pb "github.com/tgbroker/tgbroker/proto/tgbroker/v1"
	"github.com/tgbroker/tgbroker/test/rig"
)

// Each "# prints TEXT" line in the cookbook is checked against its block's output.
func TestTheCookbookHasAWorkingCommandForEachRPC(t *testing.T) {
	rig.Peer(t, "grpcurl")
	blocks := rig.Blocks(rig.ProjectFile(t, "docs/cookbook.md"), "sh")
	addr := rig.StartDev(t, rig.Binary(t, "broker"))
	for _, block := range blocks[1:] {
		output, checked := rig.Output(t, nil, "sh", "-ec", strings.ReplaceAll(blocks[0]+block, "127.0.0.1:8443", addr)), false
		for line := range strings.Lines(block) {
			if want, is := strings.CutPrefix(line, "# prints "); is {
				rig.Contains(t, output, strings.TrimSpace(want))
				checked = true
			}
		}
		rig.Equal(t, "this block says what it prints: "+block, checked, true)
	}
	methods := pb.File_tgbroker_v1_broker_proto.Services().Get(0).Methods()
	for i := range methods.Len() {
		rig.Contains(t, "\n"+strings.Join(blocks, ""), "\ncall "+string(methods.Get(i).Name())+" ")
	}
}
