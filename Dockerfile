FROM rust:1.100-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked --package lockd --package lockd-store

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --system --uid 7400 --user-group lockd \
    && install -d -o lockd -g lockd /var/lib/lockd /etc/lockd
COPY --from=build /source/target/release/lockd /source/target/release/lockd-store /usr/local/bin/
USER 7400
ENV LOCKD_LISTEN=0.0.0.0:7400 LOCKD_DIR=/var/lib/lockd LOCKD_CREDENTIALS=/etc/lockd/credentials
VOLUME /var/lib/lockd
# gRPC, HTTP, RESP and Sentinel.
EXPOSE 7400 7401 7402 7403
ENTRYPOINT ["lockd"]
CMD ["serve"]
