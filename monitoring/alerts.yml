# Prometheus alert rules for Tailrace. They expect one scrape job for each cluster, and the first expects its name
# to start with "tailrace". docs/monitoring.md shows how to load them.
groups:
  - name: tailrace
    rules:
      - alert: TailraceBrokerDown
        expr: up{job=~"tailrace.*"} == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes"

      - alert: TailraceNoSingleController
        expr: sum by (job) (tailrace_controller_active) != 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The cluster has {{ $value }} controllers; check ZooKeeper"

      - alert: TailracePartitionsOffline
        expr: sum by (job) (tailrace_offline_partitions) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions have no leader"

      - alert: TailracePartitionsBelowMinIsr
        expr: sum by (job) (tailrace_under_min_isr_partitions) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value }} partitions refuse writes with acks=all"

      - alert: TailracePartitionsUnderReplicated
        expr: sum by (job) (tailrace_under_replicated_partitions) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} partitions have a replica out of sync"

      - alert: TailraceDiskFailed
        expr: tailrace_disk_online == 0
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} has failed"

      - alert: TailraceReplicasOffline
        expr: sum by (job, instance) (tailrace_shard_offline_replicas) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value }} replicas on {{ $labels.instance }} are offline until it restarts"

      - alert: TailraceDiskAlmostFull
        expr: tailrace_disk_free_bytes / tailrace_disk_size_bytes < 0.1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} has {{ $value | humanizePercentage }} free"

      - alert: TailraceDiskFillingUp
        expr: >-
          predict_linear(tailrace_disk_free_bytes[1h], 6 * 3600) < 0
          and tailrace_disk_free_bytes / tailrace_disk_size_bytes < 0.4
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.dir }} on {{ $labels.instance }} will be full within 6 hours"

      # Remove this one for brokers with shard.busy.poll.us, whose shards spin.
      - alert: TailraceCoreSaturated
        expr: rate(tailrace_shard_cpu_seconds_total[5m]) > 0.9
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Shard {{ $labels.shard }} on {{ $labels.instance }} fills its core"

      - alert: TailraceProduceSlow
        expr: >-
          histogram_quantile(0.99,
            sum by (job, instance, le) (rate(tailrace_request_duration_seconds_bucket{api="Produce"}[5m]))) > 0.25
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of Produce requests to {{ $labels.instance }} take more than 250 ms"

      # A group that has been given up lags until its offsets expire, so only groups that had members count.
      - alert: TailraceConsumerBehind
        expr: >-
          max by (job, group, topic) (tailrace_consumer_lag_seconds) > 300
          and on (job, group) max_over_time(tailrace_group_members[1d]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} is {{ $value | humanizeDuration }} behind on {{ $labels.topic }}"

      - alert: TailraceGroupStuckRebalancing
        expr: max by (job, group) (tailrace_group_rebalancing) == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Group {{ $labels.group }} does not settle"

      - alert: TailraceGroupsUnwatched
        expr: tailrace_group_series_incomplete == 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} has too many groups or offsets to report the lag of all"

      - alert: TailraceAuditEventsDropped
        expr: sum by (job, instance) (increase(tailrace_audit_dropped_events_total[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "The audit log of {{ $labels.instance }} is missing events"
