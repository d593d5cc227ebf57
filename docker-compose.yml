# docs/deployment.md explains this file. `docker compose run --rm keys show` prints the keys.
name: denband

services:
  # Makes random keys on the first start. Each other service mounts only the ones that it needs.
  keys:
    image: busybox:1.37
    entrypoint: [sh, /keys.sh, /keys]
    network_mode: none
    environment:
      DENBAND_API_KEY: ${DENBAND_API_KEY:-}
      DENBAND_READ_KEY: ${DENBAND_READ_KEY:-}
      DENBAND_ADMIN_KEY: ${DENBAND_ADMIN_KEY:-}
      GRAFANA_PASSWORD: ${GRAFANA_PASSWORD:-}
    volumes:
      - ./monitoring/keys.sh:/keys.sh:ro
      - write-keys:/keys/write
      - read-key:/keys/read
      - redis-key:/keys/redis
      - grafana-key:/keys/grafana

  redis:
    image: redis:7.4-alpine
    command:
      - sh
      - -ec
      - |
        password=$$(cat /keys/redis/REDIS_PASSWORD)
        exec docker-entrypoint.sh redis-server --requirepass "$$password" \
          --appendonly yes --appendfsync always --maxmemory-policy noeviction --save ""
    healthcheck:
      test: REDISCLI_AUTH=$$(cat /keys/redis/REDIS_PASSWORD) redis-cli ping | grep -q PONG
      interval: 2s
      start_period: 5m
    networks: [store]
    volumes:
      - redis-data:/data
      - redis-key:/keys/redis:ro
    depends_on: &after-keys
      keys: { condition: service_completed_successfully }
    restart: unless-stopped

  denband:
    build: .
    entrypoint:
      - sh
      - -ec
      - |
        for file in /keys/*/*; do export "$${file##*/}=$$(cat "$$file")"; done
        DENBAND_REDIS_URL="redis://:$$REDIS_PASSWORD@redis:6379" exec denband serve
    environment:
      DENBAND_WORKERS: ${DENBAND_WORKERS:-2}
    ports: ["127.0.0.1:${DENBAND_PORT:-8000}:8000"]
    networks: [default, store]
    volumes:
      - write-keys:/keys/write:ro
      - read-key:/keys/read:ro
      - redis-key:/keys/redis:ro
    depends_on:
      redis: { condition: service_healthy }
    # Longer than the service takes to finish its requests.
    stop_grace_period: 30s
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./monitoring/prometheus:/etc/prometheus:ro
      - prometheus-data:/prometheus
      - read-key:/keys/read:ro
    depends_on: *after-keys
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.2.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD__FILE: /keys/grafana/GRAFANA_PASSWORD
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/denband.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    volumes:
      - ./monitoring/grafana/provisioning/datasources:/etc/grafana/provisioning/datasources:ro
      - ./monitoring/grafana/provisioning/dashboards:/etc/grafana/provisioning/dashboards:ro
      - ./monitoring/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana-key:/keys/grafana:ro
    depends_on: *after-keys
    restart: unless-stopped

  demo:
    profiles: [demo]
    build: .
    entrypoint:
      - sh
      - -ec
      - DENBAND_KEY=$$(cat /keys/write/DENBAND_ADMIN_KEY) exec denband demo --url http://denband:8000 --rate 30
    healthcheck: { disable: true }
    volumes:
      - write-keys:/keys/write:ro
    depends_on:
      denband: { condition: service_healthy }

networks:
  store: { internal: true }

volumes:
  redis-data:
  prometheus-data:
  write-keys:
  read-key:
  redis-key:
  grafana-key:
