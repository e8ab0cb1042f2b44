# A whole cluster on one Docker host, training Ape-X on Pong:
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32) TROUPE_REDIS_PASSWORD=$(openssl rand -hex 32)
#   docker compose -f deploy/compose.yaml up --scale worker=4
#   docker compose -f deploy/compose.yaml exec head troupe status /runs/pong-apex
# Grafana is then at http://127.0.0.1:3000, and Prometheus at http://127.0.0.1:9090.
name: troupe

x-node: &node
  image: troupe
  build: {context: .., dockerfile: deploy/Dockerfile}
  init: true
  shm_size: 4gb
  environment:
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?Export a random token}
    TROUPE_REDIS_PASSWORD: ${TROUPE_REDIS_PASSWORD:?Export a random password}

services:
  head:
    <<: *node
    command:
      - bash
      - -c
      - >-
        ray start --head --port=6379 --num-cpus=0 --include-dashboard=false --disable-usage-stats &&
        exec troupe train pong-apex --or-resume out=/runs/pong-apex cluster.address=auto
        replay.redis_url=redis://redis:6379 metrics.host=0.0.0.0 metrics.port=9464
    restart: on-failure:3
    stop_grace_period: 2m
    volumes: [runs:/runs]
    depends_on: [redis]

  worker:
    <<: *node
    command: [ray, start, --block, --address=head:6379, --num-cpus=2, --disable-usage-stats]
    restart: unless-stopped
    depends_on: [head]

  redis:
    image: redis:7.4.2-bookworm
    user: redis
    environment:
      PASSWORD: ${TROUPE_REDIS_PASSWORD:?Export a random password}
    # By stdin, since anyone can read a command line.
    command:
      - bash
      - -c
      - exec redis-server - --save '' --maxmemory 4gb <<<"requirepass $$PASSWORD"
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:11.6.0
    environment:
      GF_SERVER_HTTP_ADDR: 0.0.0.0 # Within its container
      TROUPE_DASHBOARDS: /etc/grafana/dashboards
      TROUPE_PROMETHEUS: http://prometheus:9090
    volumes: ["./grafana:/etc/grafana:ro"]
    ports: ["127.0.0.1:3000:3000"]
    depends_on: [prometheus]

volumes:
  runs:
  prometheus:
