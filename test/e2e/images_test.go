//go:build e2e

package e2e

import (
	"archive/tar"
	"bytes"
	"debug/buildinfo"
	"encoding/json"
	"errors"
	"io"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/layout"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/tgbroker/tgbroker/test/rig"
)

// stage is what a stage of the Dockerfile makes.
type stage struct {
	user       string
	entrypoint []string
	// sources has, for each file's path in the image, its path in the build stage.
	sources map[string]string
}

// finalStages reads every stage that starts from scratch. It fails at an instruction that it does not know.
func finalStages(t *testing.T, dockerfile string) map[string]*stage {
	stages := map[string]*stage{"scratch": {sources: map[string]string{}}}
	var current *stage
	const first = "FROM scratch"
	_, rest, _ := strings.Cut(dockerfile, first)
	for line := range strings.Lines(first + rest) {
		words := strings.Fields(line)
		if len(words) == 0 {
			continue
		}
		switch words[0] {
		case "FROM":
			parent := stages[words[1]]
			current = &stage{user: parent.user, entrypoint: parent.entrypoint, sources: maps.Clone(parent.sources)}
			stages[words[3]] = current
		case "COPY":
			current.sources[path.Join(words[3], path.Base(words[2]))] = words[2]
		case "USER":
			current.user = words[1]
		case "ENTRYPOINT":
			rig.Must(t, json.Unmarshal([]byte(strings.TrimPrefix(line, "ENTRYPOINT")), &current.entrypoint))
		default:
			t.Fatalf("teach tools/images and this test the Dockerfile's line %q", line)
		}
	}
	return stages
}

// runBuildStage runs the Dockerfile's own build command on the files that its context would have. It returns the stage's /src.
func runBuildStage(t *testing.T, dockerfile, version string) string {
	src := t.TempDir()
	for line := range strings.Lines(rig.ProjectFile(t, ".dockerignore")) {
		if kept, found := strings.CutPrefix(strings.TrimSpace(line), "!"); found {
			rig.Output(t, nil, "cp", "-R", rig.ProjectPath(t, kept), src)
		}
	}
	for line := range strings.Lines(dockerfile) {
		if command, found := strings.CutPrefix(line, "RUN "); found && strings.Contains(command, "go build") {
			rig.Output(t, []string{"VERSION=" + version, "SRC=" + src}, "sh", "-ec", `cd "$SRC"; `+command)
		}
	}
	return src
}

// readArchive returns the one image of an OCI archive, and its name.
func readArchive(t *testing.T, archive string) (image v1.Image, name string) {
	dir := t.TempDir()
	rig.Output(t, nil, "tar", "-xf", archive, "-C", dir)
	index, err := layout.ImageIndexFromPath(dir)
	rig.Must(t, err)
	manifest, err := index.IndexManifest()
	rig.Must(t, err)
	rig.Equal(t, "the images in "+archive, len(manifest.Manifests), 1)
	image, err = index.Image(manifest.Manifests[0].Digest)
	rig.Must(t, err)
	rig.Must(t, validate.Image(image))
	return image, manifest.Manifests[0].Annotations["io.containerd.image.name"]
}

// filesOf returns the image's regular files by path. The image's user must be able to read all, and to write none.
func filesOf(t *testing.T, image v1.Image, entrypoint string) map[string][]byte {
	files := map[string][]byte{}
	flat := mutate.Extract(image)
	defer flat.Close()
	reader := tar.NewReader(flat)
	for {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		rig.Must(t, err)
		rig.Equal(t, "the owner of "+header.Name, header.Uid, 0)
		rig.Equal(t, "whether others may read and write "+header.Name, header.Mode&0o6, 0o4)
		mustExecute := header.Typeflag == tar.TypeDir || "/"+header.Name == entrypoint
		rig.Equal(t, "whether others may run or enter "+header.Name, header.Mode&0o1 != 0, mustExecute)
		if header.Typeflag == tar.TypeReg {
			files["/"+header.Name], err = io.ReadAll(reader)
			rig.Must(t, err)
		}
	}
}

// No container engine runs here, so the test follows the Dockerfile itself.
func TestMakeImagesGivesWhatTheDockerfileDescribes(t *testing.T) {
	t.Parallel()
	const version = "v9.8.7"
	dockerfile := strings.ReplaceAll(rig.ProjectFile(t, "Dockerfile"), "\\\n", "")
	src := runBuildStage(t, dockerfile, version)
	wantStaticPrograms(t, filepath.Join(src, "out"), version)
	stages := finalStages(t, dockerfile)

	archives := t.TempDir()
	rig.Output(t, nil, "make", "-C", rig.ProjectPath(t, "."), "images", "VERSION="+version, "REGISTRY=registry.example/team", "IMAGES="+archives)
	for _, command := range commandNames(t) {
		want := stages[command]
		if want == nil {
			t.Fatalf("the Dockerfile has no stage %s", command)
		}
		image, name := readArchive(t, filepath.Join(archives, command+".tar"))
		config, err := image.ConfigFile()
		rig.Must(t, err)
		rig.Equal(t, "the name", name, "registry.example/team/"+command+":"+version)
		rig.Equal(t, "the Dockerfile's user", want.user, "65532:65532")
		rig.Equal(t, command+"'s settings", config.Config, v1.Config{User: want.user, Entrypoint: want.entrypoint})

		files := filesOf(t, image, want.entrypoint[0])
		rig.Equal(t, command+"'s files", slices.Sorted(maps.Keys(files)), slices.Sorted(maps.Keys(want.sources)))
		for inImage, source := range want.sources {
			if relative, found := strings.CutPrefix(source, "/src/"); found {
				source = filepath.Join(src, relative)
			}
			data, err := os.ReadFile(source)
			rig.Must(t, err)
			rig.Equal(t, command+"'s "+inImage+" equals the Dockerfile's", bytes.Equal(files[inImage], data), true)
		}
		build, err := buildinfo.Read(bytes.NewReader(files["/"+command]))
		rig.Must(t, err)
		rig.Contains(t, build.String(), "GOOS="+config.OS, "GOARCH="+config.Architecture)
	}
}
