# A whole cluster on one Docker host, training Ape-X on Pong:
#   export RAY_AUTH_TOKEN=$(openssl rand -hex 32) TROUPE_REDIS_PASSWORD=$(openssl rand -hex 32)
#   docker compose -f deploy/compose.yaml up --scale worker=4
#   docker compose -f deploy/compose.yaml exec head troupe status /runs/pong-apex
# Grafana is then at http://127.0.0.1:3000, and Prometheus at http://127.0.0.1:9090.
name: troupe

x-node: &node
  image: troupe
  pull_policy: never # The head builds it.
  init: true
  shm_size: 4gb
  environment:
    RAY_AUTH_TOKEN: ${RAY_AUTH_TOKEN:?Export a random token}
    TROUPE_REDIS_PASSWORD: ${TROUPE_REDIS_PASSWORD:?Export a random password}

services:
  head:
    <<: *node
    build: {context: .., dockerfile: deploy/Dockerfile}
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

  states: # It outlives the run, to tell Prometheus how that ended.
    <<: *node
    command: [python, -m, cluster.metrics.run_states, /runs, --host=0.0.0.0]
    restart: unless-stopped
    volumes: ["runs:/runs:ro"]
    depends_on: [head]

  redis:
    image: redis:8.10.3@sha256:1f88291b4c57bdf249f02eb085a8669889b2d2954e91d4de5118a5da6b78dd53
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
    image: prom/prometheus:v3.16.0@sha256:e04987641b57704f408e31f6373ba4138ecf27cb4a165d24aabb6c38fddd0f06
    volumes:
      - ./prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:13.3.2@sha256:81556409ba48b2b922e0adb69a2511337d8ba7578f11962eefa6149a2d815101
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
