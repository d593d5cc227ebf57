apiVersion: 1
providers:
  - name: denband
    type: file
    options:
      path: /etc/grafana/dashboards
