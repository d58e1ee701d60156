# On a tag such as v0.1.0: binaries and an image for amd64 and arm64, and the chart.
# Set the repository variables REGISTRY (a host) and REGISTRY_PATH, and the secrets REGISTRY_USER and REGISTRY_TOKEN.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  binary:
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    # The same glibc as the runtime image's.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: cargo build --release --locked
      - name: Check that the tag is the binary's version
        run: test "$(target/release/paceline --version)" = "paceline ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: target/release/paceline

  publish:
    needs: binary
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      REGISTRY: ${{ vars.REGISTRY }}
      PREFIX: ${{ vars.REGISTRY }}/${{ vars.REGISTRY_PATH }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with:
          path: dist
      - uses: docker/setup-buildx-action@v3
      - name: Log in
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        run: |
          docker login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_TOKEN"
          helm registry login "$REGISTRY" --username "$REGISTRY_USER" --password-stdin <<<"$REGISTRY_TOKEN"
      - name: Image
        run: |
          docker buildx build --platform linux/amd64,linux/arm64 --target prebuilt \
            --tag "$PREFIX/paceline:${GITHUB_REF_NAME#v}" --push .
      - name: Chart
        run: |
          version=${GITHUB_REF_NAME#v}
          sed -i "s|^  repository: paceline$|  repository: $PREFIX/paceline|" charts/paceline/values.yaml
          helm package charts/paceline --version "$version" --app-version "$version" --destination release
          helm push "release/paceline-$version.tgz" "oci://$PREFIX/charts"
      - name: Binaries
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          for arch in amd64 arm64; do
            chmod +x "dist/$arch/paceline"
            ln -s paceline "dist/$arch/kubectl-paceline"
            tar -C "dist/$arch" -czf "release/paceline-$GITHUB_REF_NAME-linux-$arch.tar.gz" paceline kubectl-paceline
          done
          (cd release && sha256sum -- *gz >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" --generate-notes release/*
