# From the repository's root:
#   docker build -f tuning/Dockerfile -t tailrace .
#   docker run --security-opt seccomp=tuning/seccomp.json -p 127.0.0.1:9092:9092 -p 127.0.0.1:9644:9644 \
#     -v tailrace:/var/lib/tailrace tailrace
# Docker's default seccomp profile blocks io_uring.

FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY benches benches
COPY src src
RUN cargo install --locked --path . --root /usr/local && strip /usr/local/bin/tailrace

FROM debian:bookworm-slim
RUN useradd --uid 9092 --no-create-home tailrace && install -d -m 700 -o tailrace /var/lib/tailrace
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /usr/local/bin/tailrace /usr/local/bin/
USER 9092
WORKDIR /var/lib/tailrace
VOLUME /var/lib/tailrace
EXPOSE 9092 9644
ENTRYPOINT ["tailrace"]
# For clients on the same machine. Others need `serve --config` with an address that they can reach.
CMD ["serve", "--set", "listeners=PLAINTEXT://:9092", "--set", "advertised.listeners=PLAINTEXT://127.0.0.1:9092", \
     "--set", "admin.listener=:9644"]
