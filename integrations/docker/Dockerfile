# The command and the library, for nodes and for clients that need no GPUDirect. From the root:
#
#   docker build -f integrations/docker/Dockerfile -t farspan:0.1.0 .
FROM debian:12-slim AS build
WORKDIR /source
COPY scripts/install-packages scripts/packages.txt scripts/
RUN scripts/install-packages build
COPY . .
RUN cmake -B build -G Ninja -DCMAKE_BUILD_TYPE=Release -DFARSPAN_TESTS=OFF -DFARSPAN_NVCC=OFF \
 && cmake --build build \
 && cmake --install build --strip --prefix /staged
# The packages of the libraries that the command is linked with.
RUN ldd /staged/bin/farspan | awk '$2 == "=>" { print "*/" $1 }' | xargs dpkg-query --search \
  | cut -d: -f1 | sort -u > /packages

FROM debian:12-slim
COPY --from=build /packages /tmp/packages
# libcurl and libibverbs are loaded at run time. The Helm chart reads a host's labels with curl and jq.
RUN apt-get update \
 && xargs -a /tmp/packages apt-get install --yes --no-install-recommends \
      ca-certificates libcurl4 libibverbs1 ibverbs-providers curl jq \
 && rm -rf /var/lib/apt/lists/* /tmp/packages
COPY --from=build /staged /usr/local
RUN ldconfig && farspan --version
USER 65532:65532
EXPOSE 7411
ENTRYPOINT ["farspan"]
CMD ["--help"]
