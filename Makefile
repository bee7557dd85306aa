# build, run and test need only Go. The rest need the programs that
# `make tools` installs, or your own on PATH.
export PATH := $(CURDIR)/.tools/lint/bin:$(PATH):$(CURDIR)/.tools/peers/bin:$(CURDIR)/.tools/moto/bin:$(CURDIR)/.tools/aws/bin:$(CURDIR)/.tools/postgres/bin

# The race detector needs a C compiler.
RACE ?= $(if $(filter 1,$(shell go env CGO_ENABLED)),-race)
# The commit whose API the working tree must not break.
BASE ?= $(shell git merge-base HEAD origin/main 2>/dev/null || git rev-parse HEAD)

.PHONY: build run test e2e chaos bench lint generate check-api release-api tools

build:
	go build -o bin/ ./cmd/...

run: build
	bin/broker dev $(ARGS)

test:
	go test $(RACE) -count=1 ./...

e2e:
	go test -tags e2e -count=1 ./test/e2e

chaos:
	go test -tags e2e -count=1 -timeout 1h -v ./test/chaos $(ARGS)

bench:
	go test -tags bench -run '^$$' -bench . -benchtime 1x -timeout 1h $(ARGS) ./test/bench

lint:
	go vet -tags e2e,bench ./...
	go mod tidy -diff
	env golangci-lint run --allow-serial-runners

generate:
	env buf generate

check-api:
	env BASE=$(BASE) .ci/check-api

# Records today's API as the one that check-api defends.
release-api: check-api
	env buf build proto --exclude-source-info -o proto/released.binpb

tools:
	.ci/install-tools
