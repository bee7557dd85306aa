# `make dist` runs this in snapshot mode. Nothing is published.
version: 2
project_name: tgbroker

before:
  hooks:
    # Only what is committed, so that no stray key or Terraform state gets into an archive.
    - sh -ec 'rm -rf bin/manual; mkdir -p bin/manual; git archive HEAD LICENSE "*.md" docs deploy "proto/*.proto" | tar -x -C bin/manual'
    - buf build proto --as-file-descriptor-set -o bin/manual/tgbroker.protoset

builds:
  - &program
    id: broker
    main: ./cmd/broker
    binary: broker
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64]
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X github.com/tgbroker/tgbroker/internal/buildinfo.release={{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
  - {<<: *program, id: broker-sidecar, main: ./cmd/broker-sidecar, binary: broker-sidecar}
  - {<<: *program, id: broker-controller, main: ./cmd/broker-controller, binary: broker-controller}

archives:
  - formats: [tar.gz]
    files: [{src: bin/manual, dst: .}]

checksum:
  name_template: checksums.txt

snapshot:
  version_template: "{{ .Env.VERSION }}" # As for `make install`. GoReleaser's own needs a remote.

release:
  disable: true
