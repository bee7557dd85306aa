# `make dist` runs this in snapshot mode. Nothing is published.
version: 2
project_name: tgbroker

before:
  hooks:
    - mkdir -p bin
    - buf build proto --as-file-descriptor-set -o bin/tgbroker.protoset

builds:
  - &program
    id: broker
    main: ./cmd/broker
    binary: broker
    targets: [linux_amd64, linux_arm64, darwin_amd64, darwin_arm64]
    env: [CGO_ENABLED=0]
    flags: [-trimpath]
    ldflags: ["-s -w -X github.com/tgbroker/tgbroker/internal/buildinfo.release=v{{ .Version }}"]
    mod_timestamp: "{{ .CommitTimestamp }}"
  - {<<: *program, id: broker-sidecar, main: ./cmd/broker-sidecar, binary: broker-sidecar}

archives:
  - formats: [tar.gz]
    files:
      - LICENSE
      - README.md
      - SECURITY.md
      - CONTRIBUTING.md
      - docs
      - deploy
      - proto/tgbroker/v1/broker.proto
      - {src: bin/tgbroker.protoset, strip_parent: true}

checksum:
  name_template: checksums.txt

snapshot:
  version_template: "{{ incpatch .Version }}-dev.g{{ .ShortCommit }}"

release:
  disable: true
