global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: jumpflow # the dashboard and the alerts look for this name
    honor_labels: true # under Ray, one target speaks for every replica and names each as an instance
    static_configs:
      - targets: ["jumpflow:8000"]
