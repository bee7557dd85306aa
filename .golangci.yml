version: "2"
run:
  build-tags: [e2e, bench, kubelet]
linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - exhaustive
    - gocritic
    - misspell
    - nilerr
    - nolintlint
    - revive
    - rowserrcheck
    - sqlclosecheck
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    nolintlint:
      require-explanation: true
      require-specific: true
    depguard:
      rules:
        model-is-standard-library-only:
          files: ["**/internal/model/*.go", "!$test"]
          allow: [$gostd]
        core-knows-no-transport:
          files: ["**/internal/targets/*.go", "**/internal/lane/*.go", "**/internal/policy/*.go", "**/internal/authz/*.go", "**/internal/service/*.go", "!$test"]
          deny:
            - {pkg: google.golang.org/grpc, desc: only the server speaks gRPC}
            - {pkg: github.com/aws, desc: only internal/assume and the packages under internal/aws speak to AWS}
        only-app-reads-config:
          # The commands that examine a configuration offline read it too.
          files: ["$all", "!**/internal/app/*.go", "!**/internal/cli/*.go", "!**/internal/impact/*.go", "!$test"]
          deny:
            - {pkg: github.com/tgbroker/tgbroker/internal/config, desc: app hands each package its own settings}
        simulator-is-independent:
          files: ["**/internal/aws/awssim/*.go", "!$test"]
          deny:
            - {pkg: github.com/tgbroker/tgbroker, desc: the simulator follows AWS and not the broker}
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
