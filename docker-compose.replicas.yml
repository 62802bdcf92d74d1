# docker compose -f docker-compose.replicas.yml up    two replicas behind Traefik, Prometheus and Grafana
# It takes the variables of docker-compose.yml. docs/scaling.md shows a rolling restart.
services:
  jumpflow-1: &replica
    build: .
    environment:
      MODELS: "${MODELS:-}"
      JUMPFLOW_API_KEY:
      JUMPFLOW_THREADS: "${JUMPFLOW_THREADS:-1}" # else each would take every core
      JUMPFLOW_DRAIN_SECONDS: 12 # past the time that Traefik takes to notice
    entrypoint: ["sh", "-c", "exec jumpflow serve $${MODELS:+/models}"]
    volumes:
      - "${MODELS:-./jumpflow/embedded}:/models:ro"
    healthcheck: # so that `up --wait` waits until the models are warm
      test: ["CMD", "python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/ready'); exit(c.getresponse().status != 200)"]
      interval: 5s
      start_period: 60s
    stop_grace_period: 440s
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    restart: unless-stopped

  jumpflow-2: *replica

  traefik:
    image: traefik:v3.7.1
    ports:
      - "127.0.0.1:${PORT:-8000}:8000"
    volumes: # and not Docker's socket, which would give it the host
      - ./deploy/traefik:/etc/traefik:ro
    stop_grace_period: 440s
    read_only: true
    cap_drop:
      - ALL
    restart: unless-stopped

  prometheus:
    extends: {file: docker-compose.yml, service: prometheus}
    command: ["--config.file=/etc/prometheus/replicas.yml", "--storage.tsdb.path=/prometheus"]

  grafana:
    extends: {file: docker-compose.yml, service: grafana}

volumes:
  prometheus:
