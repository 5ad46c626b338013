# `deploy/cluster up` makes the folders that this mounts, and starts it.

x-server: &server
  image: ${TENON_IMAGE:-tenon}
  user: ${TENON_USER:?start the cluster with deploy/cluster up}
  init: true
  restart: unless-stopped

x-environment: &environment
  TENON_COORDINATOR: https://coordinator:7070
  TENON_DATA_ROOT: /data
  TENON_LISTEN: 0.0.0.0:7070
  TENON_TEMP_DIR: /scratch
  TENON_TLS_CA: /secrets/cert.pem
  TENON_TOKEN_FILE: /secrets/token

services:
  coordinator:
    <<: *server
    build:
      context: ..
      dockerfile: deploy/Dockerfile
      args: [BUILD_IMAGE, RUN_IMAGE]
    command: coordinator
    environment:
      <<: *environment
      TENON_HTTP: 0.0.0.0:7071
      TENON_STATE_DIR: /state/tenon
      TENON_TLS_CERT: /secrets/cert.pem
      TENON_TLS_KEY: /secrets/key.pem
      TENON_TLS_SELF_SIGNED: coordinator,localhost,127.0.0.1
    ports:
      - 127.0.0.1:${TENON_PORT:-7070}:7070
      - 127.0.0.1:${TENON_PAGE_PORT:-7071}:7071
    volumes:
      - ${TENON_HOME:-.}/data:/data
      - ${TENON_HOME:-.}/secrets:/secrets
      - state:/state
    healthcheck:
      test: [CMD, tenon, health, "https://coordinator:7070"]
      interval: 2s
      retries: 15

  worker:
    <<: *server
    command: worker --health-listen 127.0.0.1:7072
    environment: *environment
    depends_on:
      coordinator:
        condition: service_healthy
    stop_grace_period: 1m
    volumes:
      - ${TENON_HOME:-.}/data:/data
      - ${TENON_HOME:-.}/secrets:/secrets:ro
    healthcheck:
      test: [CMD, tenon, health, "http://127.0.0.1:7072"]
      interval: 5s

volumes:
  state:
