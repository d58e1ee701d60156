# The runtime image needs glibc and libgcc, as new as the build image's, and nothing else.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${RUNTIME_IMAGE} AS runtime
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/paceline"]

# `--target prebuilt` takes dist/ARCH/paceline in place of compiling.
FROM runtime AS prebuilt
ARG TARGETARCH
COPY --chmod=755 dist/${TARGETARCH}/paceline /usr/local/bin/paceline

FROM ${BUILD_IMAGE} AS compiled
WORKDIR /source
COPY . .
RUN cargo install --locked --path cli --root /out

FROM runtime
COPY --from=compiled /out/bin/paceline /usr/local/bin/paceline
