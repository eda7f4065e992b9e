# Scrapes a broker on this machine, and evaluates the alert rules.
global:
  scrape_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: lanemq
    # For a cluster, list the HTTP listener of every member and gateway.
    static_configs:
      - targets: ["localhost:8161"]
    # A broker with users needs one that has `monitor = true`.
    # basic_auth:
    #   username: monitor
    #   password_file: monitor-password
