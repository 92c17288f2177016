# The server and the bundled executor. Build it from the root: docker build -f deploy/Dockerfile -t slackwater:0.1.0 .
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked -p slackwater

# Not distroless: the executor needs /bin/sh, and tasks need programs to run.
FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates \
 && rm -rf /var/lib/apt/lists/* \
 && useradd --uid 10001 --create-home slackwater \
 && install -d -o slackwater /data
COPY --from=build /source/target/release/slackwater /usr/local/bin/
USER 10001
EXPOSE 7420
ENTRYPOINT ["slackwater"]
CMD ["serve", "--listen", "0.0.0.0:7420", "--data-dir", "/data"]
