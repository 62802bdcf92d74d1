# docker compose up                          serves the embedded models
# MODELS=./my-folder docker compose up       serves every checkpoint in a folder
services:
  jumpflow:
    build: .
    image: jumpflow
    ports:
      - "127.0.0.1:${PORT:-8000}:8000"
    environment:
      MODELS: "${MODELS:-}"
    # The shell makes the choice, since Compose 1 has no ${NAME:+value}.
    entrypoint: ["sh", "-c", "exec jumpflow serve $${MODELS:+/models}"]
    volumes:
      - "${MODELS:-./jumpflow/embedded}:/models:ro"
    read_only: true
    tmpfs:
      - /tmp
    cap_drop:
      - ALL
    restart: unless-stopped
