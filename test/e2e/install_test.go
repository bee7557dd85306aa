//go:build e2e

package e2e

import (
	"crypto/sha256"
	"debug/buildinfo"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/tgbroker/tgbroker/test/rig"
)

func commandNames(t *testing.T) (names []string) {
	entries, err := os.ReadDir(rig.ProjectPath(t, "cmd"))
	rig.Must(t, err)
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	return names
}

// wantStaticPrograms checks that the folder has every command, with no cgo, and knowing its version.
func wantStaticPrograms(t *testing.T, dir, version string) {
	t.Helper()
	for _, name := range commandNames(t) {
		build, err := buildinfo.ReadFile(filepath.Join(dir, name))
		rig.Must(t, err)
		rig.Contains(t, build.String(), "CGO_ENABLED=0")
		rig.Contains(t, rig.Output(t, nil, filepath.Join(dir, name), "--version"), version)
	}
}

// It tests the last commit, and not the working tree.
func TestAnArchiveAndAnInstallWorkWithNoCheckoutInReach(t *testing.T) {
	rig.Peer(t, "goreleaser")
	clone, gobin, unpacked := filepath.Join(t.TempDir(), "clone"), t.TempDir(), t.TempDir()
	rig.Output(t, nil, "git", "clone", "--quiet", "file://"+rig.ProjectPath(t, "."), clone)
	commit := strings.TrimSpace(rig.Output(t, nil, "git", "-C", clone, "describe", "--tags", "--always"))
	rig.Output(t, nil, "git", "-C", clone, "remote", "remove", "origin") // A checkout may have none.
	rig.WriteFile(t, filepath.Join(clone, "deploy"), "stray.key", "secret")
	rig.Output(t, []string{"GOBIN=" + gobin}, "make", "-C", clone, "install", "dist", "PLATFORMS="+runtime.GOOS+"_"+runtime.GOARCH)

	sums, err := os.ReadFile(filepath.Join(clone, "dist", "checksums.txt"))
	rig.Must(t, err)
	sum, name, _ := strings.Cut(strings.TrimSpace(string(sums)), "  ")
	archive, err := os.ReadFile(filepath.Join(clone, "dist", name))
	rig.Must(t, err)
	rig.Equal(t, "the checksum", fmt.Sprintf("%x", sha256.Sum256(archive)), sum)
	rig.Output(t, nil, "tar", "-xzf", filepath.Join(clone, "dist", name), "-C", unpacked)
	rig.Must(t, os.RemoveAll(clone))
	_, err = os.Stat(filepath.Join(unpacked, "deploy", "stray.key"))
	rig.Equal(t, "an untracked file is left out", os.IsNotExist(err), true)

	wantStaticPrograms(t, gobin, commit)
	rig.TryTheREADME(t, gobin)
	wantStaticPrograms(t, unpacked, commit)
	rig.TryTheREADME(t, unpacked)
	rig.Contains(t, rig.Output(t, nil, rig.Peer(t, "grpcurl"), "-plaintext", "-use-reflection=false", "-protoset", filepath.Join(unpacked, "tgbroker.protoset"),
		"-H", "authorization: Bearer dev-token", rig.StartDev(t, filepath.Join(unpacked, "broker")), "tgbroker.v1.BrokerService/WhoAmI"), "token:dev")
	rig.Output(t, rig.HelmEnv(t), rig.Peer(t, "helm"), "show", "chart", filepath.Join(unpacked, brokerChart))
}
