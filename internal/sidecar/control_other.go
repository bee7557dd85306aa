//go:build !linux

package sidecar

import (
	"net"
	"os"
	"path/filepath"
)

func controlPath(name string) string { return filepath.Join(os.TempDir(), name) }

func listenControl(name string) (*net.UnixListener, error) {
	path := controlPath(name)
	_ = os.Remove(path) // This process has the health port, so any such socket is a dead sidecar's.
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Net: "unix", Name: path})
	if err != nil {
		return nil, err
	}
	return listener, os.Chmod(path, 0o600)
}

// checkPeer has nothing to add to the socket's file permissions.
func checkPeer(*net.UnixConn) error { return nil }
