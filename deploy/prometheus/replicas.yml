# For docker-compose.replicas.yml: prometheus.yml, with every replica as a target.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: jumpflow
    static_configs:
      - targets: ["jumpflow-1:8000", "jumpflow-2:8000"]
