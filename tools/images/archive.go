package main

import (
	"archive/tar"
	"bytes"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/layout"
)

// writeArchive writes an OCI image layout with the one image, as a tar file.
func writeArchive(path string, image v1.Image, imageName, tag string) error {
	dir, err := os.MkdirTemp("", "tgbroker-image-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	index, err := layout.Write(dir, empty.Index)
	if err != nil {
		return err
	}
	// containerd names an imported image by the first annotation, and other tools find it by the second.
	names := map[string]string{"io.containerd.image.name": imageName, "org.opencontainers.image.ref.name": tag}
	if err := index.AppendImage(image, layout.WithAnnotations(names)); err != nil {
		return err
	}

	var packed bytes.Buffer
	writer := tar.NewWriter(&packed)
	if err := writer.AddFS(os.DirFS(dir)); err != nil {
		return err
	}
	if err := writer.Close(); err != nil {
		return err
	}
	return os.WriteFile(path, packed.Bytes(), 0o644)
}
