# Pushing a tag vX.Y.Z publishes the image and the chart.
name: Release
on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]
permissions: {}
concurrency: release

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      matrix:
        python: ["3.11", "3.13"]
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
          fetch-depth: 0 # The upgrade test starts earlier releases.
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - name: Check that the tag is the project's version
        run: |
          version=$(python -c "import tomllib; print(tomllib.load(open('pyproject.toml', 'rb'))['project']['version'])")
          test "$GITHUB_REF_NAME" = "v$version" || { echo "pyproject.toml has the version $version." >&2; exit 1; }
      - run: .ci/run
        env:
          PYTHON_VERSION: ${{ matrix.python }}
      - if: failure()
        uses: actions/upload-artifact@v4
        with:
          name: test-reports-${{ matrix.python }}
          path: build/test-reports

  publish:
    needs: test
    runs-on: ubuntu-latest
    timeout-minutes: 60
    permissions:
      contents: read
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Name the release
        # The repository variable REGISTRY_HOST says where to publish. Image names must be in lower case.
        env:
          REGISTRY_HOST: ${{ vars.REGISTRY_HOST }}
        run: |
          {
            echo "VERSION=${GITHUB_REF_NAME#v}"
            echo "IMAGE=${REGISTRY_HOST:?Set the repository variable REGISTRY_HOST}/${GITHUB_REPOSITORY,,}"
          } >>"$GITHUB_ENV"
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - uses: docker/login-action@v3
        with:
          registry: ${{ vars.REGISTRY_HOST }}
          username: ${{ secrets.REGISTRY_USERNAME || github.actor }}
          password: ${{ secrets.REGISTRY_PASSWORD || github.token }}
      - uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          push: true
          sbom: true
          provenance: mode=max
          tags: ${{ env.IMAGE }}:${{ env.VERSION }}
          labels: org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
      - name: Publish the chart, which names that image
        run: |
          sed -i "s|^  repository: \"\"$|  repository: $IMAGE|" charts/seckill/values.yaml
          helm template charts/seckill >/dev/null
          helm package charts/seckill --version "$VERSION" --app-version "$VERSION"
          helm push "seckill-$VERSION.tgz" "oci://${IMAGE%/*}/charts"
