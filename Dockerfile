# One image for each program:
#   docker build --target broker --tag broker --build-arg VERSION="$(git describe --always)" .
FROM --platform=$BUILDPLATFORM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS
ARG TARGETARCH
ARG VERSION
RUN CGO_ENABLED=0 GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -o out/ \
    -ldflags "-s -w -X github.com/tgbroker/tgbroker/internal/buildinfo.release=$VERSION" ./cmd/...

FROM scratch AS base
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/LICENSE /
USER 65532:65532

FROM base AS broker-sidecar
COPY --from=build /src/out/broker-sidecar /
ENTRYPOINT ["/broker-sidecar"]

FROM base AS broker-controller
COPY --from=build /src/out/broker-controller /
ENTRYPOINT ["/broker-controller"]

FROM base AS broker
COPY --from=build /src/out/broker /
ENTRYPOINT ["/broker"]
