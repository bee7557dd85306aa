package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tgbroker/tgbroker/internal/authn/authntest"
)

func TestInputThatWouldGiveABrokenImageIsRefused(t *testing.T) {
	dir := t.TempDir()
	bundle, text := filepath.Join(dir, "ca.pem"), filepath.Join(dir, "text")
	for path, data := range map[string][]byte{bundle: authntest.NewCA("test").PEM(), text: []byte("some words")} {
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	for _, c := range []struct {
		what, registry, tag, caBundle, want string
	}{
		{"no tag", "localhost", "", bundle, "set VERSION"},
		{"a tag with a plus", "localhost", "v1+build", bundle, `"localhost/text:v1+build"`},
		{"a registry with a scheme", "https://registry.example", "v1", bundle, "without a scheme"},
		{"a missing bundle", "localhost", "v1", filepath.Join(dir, "missing"), "set CA_BUNDLE"},
		{"a bundle with no certificate", "localhost", "v1", text, "has no certificate"},
		{"a file that is no program", "localhost", "v1", bundle, "could not read Go build info"},
	} {
		err := run(options{out: dir, registry: c.registry, tag: c.tag, caBundle: c.caBundle, license: text}, []string{text})
		if err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want an error with %q", c.what, err, c.want)
		}
	}
}
