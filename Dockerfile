# The runtime image needs glibc and libgcc, as new as the build image's, and nothing else.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim
# `prebuilt` takes dist/ARCH/paceline in place of compiling.
ARG BINARY=compiled

FROM ${BUILD_IMAGE} AS compiled
WORKDIR /source
COPY . .
RUN cargo install --locked --path cli --root /out

FROM scratch AS prebuilt
ARG TARGETARCH
COPY --chmod=755 dist/${TARGETARCH}/paceline /out/bin/paceline

FROM ${BINARY} AS binary

FROM ${RUNTIME_IMAGE}
COPY --from=binary /out/bin/paceline /usr/local/bin/paceline
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/paceline"]
