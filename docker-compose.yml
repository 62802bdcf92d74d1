# docker compose up                          the embedded models, Prometheus and Grafana
# MODELS=./my-folder docker compose up       every checkpoint in a folder
# docs/monitoring.md has the rest.
services:
  jumpflow:
    build: .
    image: jumpflow
    ports:
      - "127.0.0.1:${PORT:-8000}:8000"
    environment:
      MODELS: "${MODELS:-}"
      JUMPFLOW_API_KEY: # passed on if it is set
    # The shell makes the choice, since Compose 1 has no ${NAME:+value}.
    entrypoint: ["sh", "-c", "exec jumpflow serve $${MODELS:+/models}"]
    volumes:
      - "${MODELS:-./jumpflow/embedded}:/models:ro"
    # Past the longest drain. Docker's own 10 s would kill accepted work; an idle server ends at once.
    stop_grace_period: 430s
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    ports:
      - "127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    cap_drop:
      - ALL
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.1
    ports:
      - "127.0.0.1:${GRAFANA_PORT:-3000}:3000"
    environment:
      # Whoever reaches the port may look, and there is no account with a well-known password.
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/jumpflow.json
    volumes:
      - ./deploy/grafana/datasources.yml:/etc/grafana/provisioning/datasources/jumpflow.yml:ro
      - ./deploy/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/jumpflow.yml:ro
      - ./deploy/grafana/dashboard.json:/etc/grafana/dashboards/jumpflow.json:ro
    cap_drop:
      - ALL
    restart: unless-stopped

volumes:
  prometheus:
