# Alerts to start from. Name this file under rule_files, and scrape the HTTP listener's /metrics.
groups:
  - name: lanemq
    rules:
      - alert: LanemqGroupParked
        expr: lanemq_queue_parked_groups > 0
        annotations:
          summary: "A group of {{ $labels.queue }} waits for an operator. Replay or resume it in the console."
      - alert: LanemqNoConsumer
        expr: lanemq_queue_ready{queue!~".*\\.dlq"} > 0 and lanemq_queue_consumers == 0
        for: 5m
        annotations:
          summary: "Messages wait in {{ $labels.queue }}, and it has no consumer."
      - alert: LanemqOldMessage
        expr: lanemq_queue_oldest_age_seconds{queue!~".*\\.dlq"} > 900
        for: 5m
        annotations:
          summary: "A message has been in {{ $labels.queue }} for {{ $value | humanizeDuration }}. `lanemq groups` tells why."
      - alert: LanemqDeadLetters
        expr: increase(lanemq_queue_dead_lettered_total[10m]) > 0
        annotations:
          summary: "Messages of {{ $labels.queue }} have been dead-lettered."
      - alert: LanemqDropping
        expr: increase(lanemq_dropped_total{cause!="purged"}[10m]) > 0
        annotations:
          summary: "Messages are dropped ({{ $labels.cause }}). The log names the queue."
      - alert: LanemqMemoryNearLimit
        expr: sum without (category) (lanemq_memory_category_bytes{category!~"cache|idle_lanes"}) / lanemq_memory_limit_bytes > 0.7
        for: 5m
        annotations:
          summary: "Senders will soon wait for limits.memory."
      - alert: LanemqDiskLow
        expr: lanemq_disk_low == 1
        annotations:
          summary: "Durable sends wait for disk space."
      - alert: LanemqSlowFlush
        expr: histogram_quantile(0.99, rate(lanemq_flush_seconds_bucket[5m])) > 0.1
        for: 10m
        annotations:
          summary: "One flush in a hundred takes {{ $value | humanizeDuration }} or longer."
      - alert: LanemqCertificateExpires
        expr: lanemq_certificate_days_left < 14
        annotations:
          summary: "A certificate of {{ $labels.instance }} expires in {{ $value | humanize }} days."
      - alert: LanemqNoLeader
        expr: lanemq_cluster_ready == 0 or lanemq_cluster_namespace_ready{lanemq_namespace!="default"} == 0
        for: 1m
        annotations:
          summary: "{{ $labels.instance }} cannot serve its clients. `lanemq cluster` tells why."
      - alert: LanemqMemberAway
        expr: lanemq_cluster_member_reachable == 0 or lanemq_cluster_member_voter == 0
        for: 10m
        annotations:
          summary: "The cluster runs without {{ $labels.member }}, and may not bear another loss."
      - alert: LanemqBridgeDown
        expr: lanemq_bridge_connected == 0
        for: 10m
        annotations:
          summary: "The bridge {{ $labels.bridge }} is not connected. `lanemq bridges` tells why."
      - alert: LanemqBridgeGap
        expr: increase(lanemq_bridge_sessions_lost_total[10m]) > 0
        annotations:
          summary: "The other broker had forgotten the session of {{ $labels.bridge }}, with what waited in it."
