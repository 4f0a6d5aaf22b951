apiVersion: 1
providers:
  - name: unstyle
    type: file
    options:
      path: /etc/unstyle/grafana/dashboards
