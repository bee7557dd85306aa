# build, install, run and test need only Go. The rest need the programs that
# `make tools` installs, or your own on PATH.
TOOLS := $(CURDIR)/.tools
export PATH := $(subst $() ,:,$(patsubst %,$(TOOLS)/%/bin,lint peers ship moto aws debian)):$(PATH):$(TOOLS)/postgres/bin

# Every build of a program has these settings, so that all share one cache.
STATIC := CGO_ENABLED=0 GOFLAGS="$(strip $(shell go env GOFLAGS) -trimpath)"
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
STAMP := -X github.com/tgbroker/tgbroker/internal/buildinfo.release=$(VERSION)
# `make lint` runs all of go vet, so the tests need not run part of it again.
GO_TEST := go test -vet=off
# What `make dist` builds for.
PLATFORMS ?= linux_amd64, linux_arm64, darwin_amd64, darwin_arm64
# What `make images` builds for, where it writes, what precedes the program in an image's name, and which CAs an image trusts.
ARCH ?= $(shell go env GOHOSTARCH)
IMAGES ?= bin/images
REGISTRY ?= localhost
CA_BUNDLE ?= /etc/ssl/certs/ca-certificates.crt
# The launcher of conda-forge's cfn-lint does not work.
CFN_LINT := $(if $(wildcard $(TOOLS)/cfn),$(TOOLS)/cfn/bin/python -W ignore -c 'from cfnlint.runner import main; main()',env cfn-lint)
# RACE=-race has `make test` and `make e2e` use the race detector, which needs a C compiler.
RACE ?=
# The packages that have tests.
TESTED = $(shell go list -e -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./...)
# Those whose tests use testing/synctest, by themselves or through rig.Run.
SYNCTESTED = $(shell go list -e $(sort $(dir $(shell grep -rlE --include='*_test.go' '"testing/synctest"|rig\.Run\b' ./*/))))
# The tests of test/blackbox that make many thousands of calls. Under the race detector they would take most of CI's time.
LARGE_TESTS := ^Test(AWSEqualsTheModel|NoSequenceOfDrains|OneCarelessReader|ABurstOfSeparatePods|NoTargetLosesItsPort|ANewInstanceForEachCall|ASuspendedAccount|WatchedGroupsThatDoNotChange|CheckTestsImpact|AThrottlingStorm|AnUnansweredRegistrationIsNever)
# A pattern for the e2e tests in files that start the controller or PostgreSQL. `make test` can start neither.
RACED_E2E = ^($(shell sed -n 's/^func \(Test[A-Za-z0-9]*\).*/\1/p' $$(grep -lE 'newBench|StartPostgres' test/e2e/*_test.go) | paste -sd '|' -))$$
E2E_TEST := $(GO_TEST) -tags e2e -count=1 -timeout 20m -parallel 3
# The commit whose API the working tree must not break.
BASE ?= $(shell git merge-base HEAD origin/main 2>/dev/null || git rev-parse HEAD)

.PHONY: build install dist images run test test-real-clock test-fake-clock e2e kubelet conformance compat chaos bench lint generate check-api release-api tools

build:
	$(STATIC) go build -ldflags "$(STAMP)" -o bin/ ./cmd/...

install:
	$(STATIC) go install -ldflags "$(STAMP)" ./cmd/...

dist:
	sed 's/^\(    targets:\) \[.*\]/\1 [$(PLATFORMS)]/' .goreleaser.yaml | env VERSION=$(VERSION) goreleaser release --snapshot --clean --timeout 2h --config -

# The Dockerfile's context has no git history, and these programs equal its own byte for byte.
images:
	programs=$$(mktemp -d) && trap 'rm -r "$$programs"' EXIT && \
	$(STATIC) GOOS=linux GOARCH=$(ARCH) go build -buildvcs=false -ldflags "-s -w $(STAMP)" -o "$$programs/" ./cmd/... && \
	$(STATIC) go run ./tools/images -out "$(IMAGES)" -registry "$(REGISTRY)" -tag "$(VERSION)" -ca-bundle "$(CA_BUNDLE)" "$$programs"/*

run: build
	bin/broker dev $(ARGS)

test:
ifeq ($(RACE),)
	$(STATIC) $(GO_TEST) -count=1 $(TESTED)
else
	$(MAKE) test-real-clock test-fake-clock
endif

# The two halves of `make test RACE=-race`, which CI runs side by side with other work.
test-real-clock:
	$(GO_TEST) $(RACE) -count=1 $(filter-out $(SYNCTESTED),$(TESTED))

# Go 1.26 runs all timers of a synctest bubble in one context of the race detector
# (unlockAndRun in runtime/time.go), which can crash if two threads use it at once. Hence -cpu 1.
test-fake-clock:
	$(GO_TEST) $(RACE) -cpu 1 -count=1 -timeout 25m -skip '$(LARGE_TESTS)' $(SYNCTESTED)
	$(STATIC) $(GO_TEST) -count=1 -run '$(LARGE_TESTS)' ./test/blackbox

e2e:
ifeq ($(RACE),)
	$(STATIC) $(E2E_TEST) $(ARGS) ./test/e2e
else
	RACE_PROGRAMS=1 $(E2E_TEST) $(RACE) -run '$(RACED_E2E)' $(ARGS) ./test/e2e
	$(STATIC) $(E2E_TEST) -skip '$(RACED_E2E)' $(ARGS) ./test/e2e
endif

kubelet:
	exec env $(STATIC) test/kubelet/run $(ARGS)

conformance:
	$(STATIC) go build -o bin/ ./test/conformance
	exec bin/conformance $(ARGS)

compat:
	$(STATIC) $(GO_TEST) -tags e2e -count=1 $(ARGS) ./test/compat

chaos:
	$(STATIC) $(GO_TEST) -tags e2e -count=1 -timeout 1h -v ./test/chaos $(ARGS)

bench:
	$(STATIC) $(GO_TEST) -tags bench -run '^$$' -bench . -benchtime 1x -timeout 1h ./test/bench $(ARGS)

lint:
	$(STATIC) go vet -tags e2e,bench,kubelet ./...
	go mod tidy -diff
	$(STATIC) golangci-lint run --allow-serial-runners
	env shellcheck .ci/* test/kubelet/run test/kubelet/fetch test/kubelet/guest/init
	env actionlint
	$(CFN_LINT) deploy/cloudformation/*.yaml

generate:
	$(STATIC) buf generate

check-api:
	$(STATIC) BASE=$(BASE) .ci/check-api

# Records today's API as the one that check-api defends.
release-api: check-api
	env buf build proto --exclude-source-info -o proto/released.binpb

tools:
	.ci/install-tools
