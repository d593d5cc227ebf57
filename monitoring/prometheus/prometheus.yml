global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # List every replica, never a load balancer: each has counters of its own.
  - job_name: denband
    authorization:
      credentials_file: /keys/read/DENBAND_READ_KEY
    static_configs:
      - targets: ["denband:8000"]
