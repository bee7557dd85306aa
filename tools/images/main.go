// Command images packs static Linux programs into OCI archives, with no container engine. Each image
// has the user, entrypoint and files that the Dockerfile gives it. `make images` runs this command.
package main

import (
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

type options struct {
	out, registry, tag string
	caBundle, license  string
}

func main() {
	var o options
	flag.StringVar(&o.out, "out", "bin/images", "the folder for the archives")
	flag.StringVar(&o.registry, "registry", "localhost", "what precedes the program in each image's name")
	flag.StringVar(&o.tag, "tag", "", "the images' tag")
	flag.StringVar(&o.caBundle, "ca-bundle", caBundleInImage, "the CA certificates for the images, as PEM")
	flag.StringVar(&o.license, "license", "LICENSE", "the license for the images")
	flag.Parse()
	if err := run(o, flag.Args()); err != nil {
		fmt.Fprintln(os.Stderr, "images:", err)
		os.Exit(1)
	}
}

func run(o options, programs []string) error {
	if len(programs) == 0 {
		return errors.New("name at least one program")
	}
	if o.tag == "" {
		return errors.New("the images have no tag: set VERSION")
	}
	if strings.Contains(o.registry, "://") {
		return fmt.Errorf("REGISTRY is %q: give it without a scheme", o.registry)
	}
	shared, err := readSharedFiles(o.caBundle, o.license)
	if err != nil {
		return err
	}
	if err := os.MkdirAll(o.out, 0o755); err != nil {
		return err
	}
	for _, program := range programs {
		base := filepath.Base(program)
		imageName := fmt.Sprintf("%s/%s:%s", o.registry, base, o.tag)
		if _, err := name.NewTag(imageName); err != nil {
			return fmt.Errorf("REGISTRY and VERSION give the name %q: %w", imageName, err)
		}
		image, err := newImage(program, shared)
		if err != nil {
			return err
		}
		archive := filepath.Join(o.out, base+".tar")
		if err := writeArchive(archive, image, imageName, o.tag); err != nil {
			return fmt.Errorf("writing %s: %w", archive, err)
		}
		digest, err := image.Digest()
		if err != nil {
			return err
		}
		fmt.Printf("%s\t%s@%s\n", archive, imageName, digest)
	}
	return nil
}
