# In the root of a clone: docker build -f deploy/Dockerfile -t requorum:local .

FROM --platform=$BUILDPLATFORM golang:1.26.8-alpine3.24 AS build
# Go reads the version from git.
RUN apk add --no-cache git
WORKDIR /src
COPY . .
ARG TARGETARCH
RUN --mount=type=cache,target=/go/pkg/mod --mount=type=cache,target=/root/.cache/go-build \
    CGO_ENABLED=0 GOARCH=$TARGETARCH go build -buildvcs=true -trimpath -ldflags='-s -w' -o /out/requorum ./cmd/requorum

# Alpine gives public CAs, and a shell for the setup scripts and for an incident.
FROM alpine:3.24.3
RUN addgroup -g 10001 requorum && adduser -D -H -u 10001 -G requorum -h /var/lib/requorum requorum && \
    mkdir -m 700 /var/lib/requorum && chown 10001:10001 /var/lib/requorum
COPY --from=build /out/requorum /usr/local/bin/requorum
COPY LICENSE /usr/share/licenses/requorum/LICENSE
# A number, so that Kubernetes can tell that it is not root.
USER 10001:10001
WORKDIR /var/lib/requorum
EXPOSE 6401 7401 8401
ENTRYPOINT ["requorum"]
CMD ["--help"]
