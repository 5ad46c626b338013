ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUN_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
COPY . .
RUN cargo build --release --locked

FROM ${RUN_IMAGE}
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /src/target/release/tenon /usr/local/bin/
# A new volume takes these modes, so the servers can run as any user.
RUN mkdir -m 1777 /state /scratch
USER 65532:65532
ENTRYPOINT ["tenon"]
