apiVersion: 1
providers:
  - name: jumpflow
    type: file
    options:
      path: /etc/grafana/dashboards
