// Package buildinfo says which release a program is.
package buildinfo

import "runtime/debug"

// release is set by a release build:
//
//	go build -ldflags "-X github.com/tgbroker/tgbroker/internal/buildinfo.release=v1.2.3"
var release string

// Version returns the release, or else what Go knows of the source.
func Version() string {
	if release != "" {
		return release
	}
	if build, ok := debug.ReadBuildInfo(); ok && build.Main.Version != "" {
		return build.Main.Version
	}
	return "(devel)"
}
