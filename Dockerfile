FROM --platform=$BUILDPLATFORM golang:1.26 AS build
# The image's Go may be a patch release behind go.mod.
ENV CGO_ENABLED=0 GOTOOLCHAIN=auto
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG TARGETOS
ARG TARGETARCH
# The demo needs a temporary directory, and so does SQLite at times.
RUN GOOS=$TARGETOS GOARCH=$TARGETARCH go build -trimpath -ldflags='-s -w' -o /out/evtoutbox ./cmd/evtoutbox \
    && mkdir /out/tmp

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/evtoutbox /usr/local/bin/
COPY --from=build --chown=65532:65532 /out/tmp /tmp
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/evtoutbox"]
CMD ["relay"]
