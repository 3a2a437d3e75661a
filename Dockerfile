# docker build -t dapr-cache-aside .                            the binary alone
# docker build -t dapr-cache-aside:scripts --target scripts .   with .NET, for C# mappings

ARG RUST_IMAGE=rust:1.95-bookworm
ARG DOTNET_SDK_IMAGE=mcr.microsoft.com/dotnet/sdk:10.0
ARG DOTNET_RUNTIME_IMAGE=mcr.microsoft.com/dotnet/runtime:10.0-noble-chiseled

FROM ${RUST_IMAGE} AS build
WORKDIR /source
COPY . .
# Linked statically, since the default image has no libraries.
RUN host=$(rustc --print host-tuple) \
 && RUSTFLAGS='-C target-feature=+crt-static' cargo build --locked --release --target "$host" \
 && install -D "target/$host/release/dapr-cache-aside" /image/usr/local/bin/dapr-cache-aside \
 && install -D -m 644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt \
 && install -d -m 1777 /image/tmp \
 && install -d -o 65532 -g 65532 /image/tmp/dapr-components-sockets

FROM ${DOTNET_SDK_IMAGE} AS script-host
COPY script-host /source
RUN dotnet build /source --configuration Release --output /opt/script-host

FROM ${DOTNET_RUNTIME_IMAGE} AS scripts
COPY --from=build /image /
COPY --from=script-host /opt/script-host /opt/script-host
USER 65532:65532
ENV CACHE_ASIDE_ADMIN_LISTEN=0.0.0.0:3581 CACHE_ASIDE_SCRIPT_HOST=/opt/script-host
ENTRYPOINT ["/usr/local/bin/dapr-cache-aside"]
CMD ["serve"]

FROM scratch
COPY --from=build /image /
# The same user as daprd's image, which must be able to write to the socket.
USER 65532:65532
ENV CACHE_ASIDE_ADMIN_LISTEN=0.0.0.0:3581
ENTRYPOINT ["/usr/local/bin/dapr-cache-aside"]
CMD ["serve"]
