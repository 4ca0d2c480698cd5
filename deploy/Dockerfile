# From the repository's root:
#   docker build -f deploy/Dockerfile -t teimoso .
#   docker run --stop-timeout 45 -p 127.0.0.1:8787:8787 -v teimoso:/var/lib/teimoso \
#     -v "$PWD/teimoso.toml:/etc/teimoso/teimoso.toml:ro" teimoso
# In a container the file needs `listen = "0.0.0.0:8787"`, and so a token or trust_network.
# A journal belongs in /var/lib/teimoso.

FROM rust:1.95-trixie AS build
WORKDIR /source
COPY . .
RUN scripts/build && mkdir /state

# It has the C library and the usual root certificates, and no shell.
FROM gcr.io/distroless/cc-debian13:nonroot
COPY --from=build /source/target/optimized/teimoso /usr/local/bin/teimoso
COPY --from=build --chown=65532:65532 /state /var/lib/teimoso
USER 65532:65532
EXPOSE 8787 8788
ENTRYPOINT ["/usr/local/bin/teimoso"]
CMD ["proxy", "--config", "/etc/teimoso/teimoso.toml"]
