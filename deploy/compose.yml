# Three nodes, with credentials that are made on the first start:
#
#   docker compose -f deploy/compose.yml up --build --detach
#   docker compose -f deploy/compose.yml cp lockd-1:/etc/lockd/credentials .
#   lockd status --ca-file credentials/ca.crt --token-file credentials/read.token
name: lockd

x-node: &node
  image: lockd
  restart: unless-stopped
  depends_on:
    credentials: { condition: service_completed_successfully }
  environment:
    LOCKD_PEERS: lockd-1:7400,lockd-2:7400,lockd-3:7400
    LOCKD_CA_FILE: /etc/lockd/credentials/ca.crt
    LOCKD_TOKEN_FILE: /etc/lockd/credentials/read.token
  healthcheck:
    test: [CMD, lockd, status]
    interval: 5s

services:
  credentials:
    image: lockd
    build: ..
    entrypoint: [sh, -c]
    command: ["[ -d $$LOCKD_CREDENTIALS ] || lockd credentials $$LOCKD_CREDENTIALS --hosts lockd-1,lockd-2,lockd-3"]
    volumes: ["credentials:/etc/lockd"]
  lockd-1:
    <<: *node
    command: [serve, --advertise, "lockd-1:7400"]
    ports: ["127.0.0.1:7400:7400", "127.0.0.1:7401:7401"]
    volumes: ["credentials:/etc/lockd:ro", "data-1:/var/lib/lockd"]
  lockd-2:
    <<: *node
    command: [serve, --advertise, "lockd-2:7400"]
    ports: ["127.0.0.1:7410:7400", "127.0.0.1:7411:7401"]
    volumes: ["credentials:/etc/lockd:ro", "data-2:/var/lib/lockd"]
  lockd-3:
    <<: *node
    command: [serve, --advertise, "lockd-3:7400"]
    ports: ["127.0.0.1:7420:7400", "127.0.0.1:7421:7401"]
    volumes: ["credentials:/etc/lockd:ro", "data-3:/var/lib/lockd"]

volumes: { credentials: {}, data-1: {}, data-2: {}, data-3: {} }
