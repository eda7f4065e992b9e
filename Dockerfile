FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked && strip target/release/lanemq

FROM debian:bookworm-slim
# Bridges trust these unless they are given a CA.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /source/target/release/lanemq /usr/bin/
COPY debian/lanemq.toml /etc/lanemq/
# Reachable from outside, the broker starts only once it is given users or auth.anonymous.
RUN sed -i 's/^bind = "127.0.0.1/bind = "0.0.0.0/' /etc/lanemq/lanemq.toml \
    && useradd --system --uid 999 --user-group lanemq \
    && install -d -o lanemq -g lanemq -m 700 /var/lib/lanemq
USER 999:999
VOLUME /var/lib/lanemq
# The last is for the other nodes of a cluster.
EXPOSE 5672 1883 61616 61613 5690 8161 7700
ENTRYPOINT ["lanemq"]
CMD ["serve", "--config", "/etc/lanemq/lanemq.toml"]
