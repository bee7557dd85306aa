package main

import (
	"archive/tar"
	"bytes"
	"crypto/x509"
	"debug/buildinfo"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

const (
	user            = "65532:65532"
	caBundleInImage = "/etc/ssl/certs/ca-certificates.crt"
)

// entry is a file of an image, or a folder if its path ends with a slash.
type entry struct {
	path string
	mode int64
	data []byte
}

// readSharedFiles returns what every image has beside its program.
func readSharedFiles(caBundleFile, licenseFile string) ([]entry, error) {
	caBundle, err := os.ReadFile(caBundleFile)
	if err != nil {
		return nil, fmt.Errorf("set CA_BUNDLE to a file of CA certificates: %w", err)
	}
	if !x509.NewCertPool().AppendCertsFromPEM(caBundle) {
		return nil, fmt.Errorf("set CA_BUNDLE to a file of CA certificates: %s has no certificate in PEM form", caBundleFile)
	}
	license, err := os.ReadFile(licenseFile)
	if err != nil {
		return nil, err
	}
	return []entry{
		{path: "/etc/", mode: 0o755},
		{path: "/etc/ssl/", mode: 0o755},
		{path: "/etc/ssl/certs/", mode: 0o755},
		{path: caBundleInImage, mode: 0o644, data: caBundle},
		{path: "/LICENSE", mode: 0o644, data: license},
	}, nil
}

// newImage records no time, so the same files always give the same digest.
func newImage(program string, shared []entry) (v1.Image, error) {
	architecture, err := architectureOf(program)
	if err != nil {
		return nil, err
	}
	data, err := os.ReadFile(program)
	if err != nil {
		return nil, err
	}
	entrypoint := "/" + filepath.Base(program)
	layer, err := newLayer(append(slices.Clone(shared), entry{path: entrypoint, mode: 0o755, data: data}))
	if err != nil {
		return nil, err
	}
	base := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	base, err = mutate.ConfigFile(base, &v1.ConfigFile{
		OS: "linux", Architecture: architecture, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{User: user, Entrypoint: []string{entrypoint}},
	})
	if err != nil {
		return nil, err
	}
	return mutate.AppendLayers(base, layer)
}

// architectureOf refuses a program that could not start in an image with no C library.
func architectureOf(program string) (string, error) {
	build, err := buildinfo.ReadFile(program)
	if err != nil {
		return "", err
	}
	settings := map[string]string{}
	for _, setting := range build.Settings {
		settings[setting.Key] = setting.Value
	}
	if settings["GOOS"] != "linux" || settings["CGO_ENABLED"] != "0" {
		return "", fmt.Errorf("%s was not built with GOOS=linux and CGO_ENABLED=0", program)
	}
	return settings["GOARCH"], nil
}

func newLayer(entries []entry) (v1.Layer, error) {
	var packed bytes.Buffer
	writer := tar.NewWriter(&packed)
	for _, e := range entries {
		header := &tar.Header{Name: strings.TrimPrefix(e.path, "/"), Mode: e.mode, Size: int64(len(e.data))}
		if err := writer.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := writer.Write(e.data); err != nil {
			return nil, err
		}
	}
	if err := writer.Close(); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(packed.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithMediaType(types.OCILayer), tarball.WithCompressedCaching)
}
