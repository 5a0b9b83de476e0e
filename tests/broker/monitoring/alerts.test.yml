# For `promtool test rules`: each alert is quiet after 5 minutes, and fires after an hour.
rule_files: [../../../monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="tailrace",instance="a"}', values: 1x9 0x60 }
    alert_rule_test:
      - { eval_time: 5m, alertname: TailraceBrokerDown }
      - eval_time: 1h
        alertname: TailraceBrokerDown
        exp_alerts:
          - exp_labels: { job: tailrace, instance: a, severity: critical }
            exp_annotations: { summary: "a does not answer scrapes" }
  - interval: 1m
    input_series:
      - { series: 'tailrace_controller_active{job="tailrace",instance="a"}', values: 1x9 0x60 }
      - { series: 'tailrace_controller_active{job="tailrace",instance="b"}', values: 0x70 }
    alert_rule_test:
      - { eval_time: 5m, alertname: TailraceNoSingleController }
      - eval_time: 1h
        alertname: TailraceNoSingleController
        exp_alerts:
          - exp_labels: { job: tailrace, severity: critical }
            exp_annotations: { summary: "The cluster has 0 controllers; check ZooKeeper" }
  - interval: 1m
    input_series:
      - { series: 'tailrace_offline_partitions{job="tailrace",instance="a"}', values: 0x9 3x60 }
    alert_rule_test:
      - { eval_time: 5m, alertname: TailracePartitionsOffline }
      - eval_time: 1h
        alertname: TailracePartitionsOffline
        exp_alerts:
          - exp_labels: { job: tailrace, severity: critical }
            exp_annotations: { summary: "3 partitions have no leader" }
  - interval: 1m
    input_series:
      - { series: 'tailrace_under_min_isr_partitions{job="tailrace",instance="a"}', values: 0x9 3x60 }
    alert_rule_test:
      - { eval_time: 5m, alertname: TailracePartitionsBelowMinIsr }
      - eval_time: 1h
        alertname: TailracePartitionsBelowMinIsr
        exp_alerts:
          - exp_labels: { job: tailrace, severity: critical }
            exp_annotations: { summary: "3 partitions refuse writes with acks=all" }
  - interval: 1m
    input_series:
      - { series: 'tailrace_under_replicated_partitions{job="tailrace",instance="a"}', values: 3x70 }
    alert_rule_test:
      - { eval_time: 5m, alertname: TailracePartitionsUnderReplicated }
      - eval_time: 1h
        alertname: TailracePartitionsUnderReplicated
        exp_alerts:
          - exp_labels: { job: tailrace, severity: warning }
            exp_annotations: { summary: "3 partitions have a replica out of sync" }
  - interval: 1m
    input_series:
      - { series: 'tailrace_disk_online{job="tailrace",instance="a",dir="/d"}', values: 1x9 0x60 }
    alert_rule_test:
      - { eval_time: 5m, alertname: TailraceDiskFailed }
      - eval_time: 1h
        alertname: TailraceDiskFailed
        exp_alerts:
          - exp_labels: { job: tailrace, instance: a, dir: /d, severity: critical }
            exp_annotations: { summary: "/d on a has failed" }
  - interval: 1m
    input_series:
      - { series: 'tailrace_shard_offline_replicas{job="tailrace",instance="a",shard="0"}', values: 0x9 2x60 }
    alert_rule_test:
      - { eval_time: 5m, alertname: TailraceReplicasOffline }
      - eval_time: 1h
        alertname: TailraceReplicasOffline
        exp_alerts:
          - exp_labels: { job: tailrace, instance: a, severity: warning }
            exp_annotations: { summary: "2 replicas on a are offline until it restarts" }
  - interval: 1m
    input_series:
      - { series: 'tailrace_disk_free_bytes{job="tailrace",instance="a",dir="/d"}', values: 50x9 5x60 }
      - { series: 'tailrace_disk_size_bytes{job="tailrace",instance="a",dir="/d"}', values: 100x70 }
    alert_rule_test:
      - { eval_time: 5m, alertname: TailraceDiskAlmostFull }
      - eval_time: 1h
        alertname: TailraceDiskAlmostFull
        exp_alerts:
          - exp_labels: { job: tailrace, instance: a, dir: /d, severity: critical }
            exp_annotations: { summary: "/d on a has 5% free" }
  - interval: 1m
    input_series:
      - { series: 'tailrace_disk_free_bytes{job="tailrace",instance="a",dir="/d"}', values: 300-2x70 }
      - { series: 'tailrace_disk_size_bytes{job="tailrace",instance="a",dir="/d"}', values: 1000x70 }
    alert_rule_test:
      - { eval_time: 5m, alertname: TailraceDiskFillingUp }
      - eval_time: 1h
        alertname: TailraceDiskFillingUp
        exp_alerts:
          - exp_labels: { job: tailrace, instance: a, dir: /d, severity: warning }
            exp_annotations: { summary: "/d on a will be full within 6 hours" }
  - interval: 1m
    input_series:
      - { series: 'tailrace_shard_cpu_seconds_total{job="tailrace",instance="a",shard="0"}', values: 0+58x70 }
      - { series: 'tailrace_shard_cpu_seconds_total{job="tailrace",instance="a",shard="1"}', values: 0+30x70 }
    alert_rule_test:
      - { eval_time: 5m, alertname: TailraceCoreSaturated }
      - eval_time: 1h
        alertname: TailraceCoreSaturated
        exp_alerts:
          - exp_labels: { job: tailrace, instance: a, shard: "0", severity: warning }
            exp_annotations: { summary: "Shard 0 on a fills its core" }
  - interval: 1m
    input_series:
      - { series: 'tailrace_request_duration_seconds_bucket{job="tailrace",instance="a",api="Produce",le="0.25"}', values: 0+90x70 }
      - { series: 'tailrace_request_duration_seconds_bucket{job="tailrace",instance="a",api="Produce",le="0.5"}', values: 0+100x70 }
      - { series: 'tailrace_request_duration_seconds_bucket{job="tailrace",instance="a",api="Produce",le="+Inf"}', values: 0+100x70 }
    alert_rule_test:
      - { eval_time: 5m, alertname: TailraceProduceSlow }
      - eval_time: 1h
        alertname: TailraceProduceSlow
        exp_alerts:
          - exp_labels: { job: tailrace, instance: a, severity: warning }
            exp_annotations: { summary: "Over 1% of Produce requests to a take more than 250 ms" }
  - interval: 1m
    input_series:
      - { series: 'tailrace_consumer_lag_seconds{job="tailrace",instance="a",group="billing",topic="orders"}', values: 0+60x70 }
      - { series: 'tailrace_group_members{job="tailrace",instance="a",group="billing"}', values: 2x3 0x66 }
      - { series: 'tailrace_consumer_lag_seconds{job="tailrace",instance="a",group="given-up",topic="orders"}', values: 9000x70 }
      - { series: 'tailrace_group_members{job="tailrace",instance="a",group="given-up"}', values: 0x70 }
    alert_rule_test:
      - { eval_time: 5m, alertname: TailraceConsumerBehind }
      - eval_time: 1h
        alertname: TailraceConsumerBehind
        exp_alerts:
          - exp_labels: { job: tailrace, group: billing, topic: orders, severity: warning }
            exp_annotations: { summary: "Group billing is 1h 0m 0s behind on orders" }
  - interval: 1m
    input_series:
      - { series: 'tailrace_group_rebalancing{job="tailrace",instance="a",group="billing"}', values: 1x70 }
    alert_rule_test:
      - { eval_time: 5m, alertname: TailraceGroupStuckRebalancing }
      - eval_time: 1h
        alertname: TailraceGroupStuckRebalancing
        exp_alerts:
          - exp_labels: { job: tailrace, group: billing, severity: warning }
            exp_annotations: { summary: "Group billing does not settle" }
  - interval: 1m
    input_series:
      - { series: 'tailrace_audit_dropped_events_total{job="tailrace",instance="a",kind="login"}', values: 0x55 7x14 }
    alert_rule_test:
      - { eval_time: 5m, alertname: TailraceAuditEventsDropped }
      - eval_time: 1h
        alertname: TailraceAuditEventsDropped
        exp_alerts:
          - exp_labels: { job: tailrace, instance: a, severity: warning }
            exp_annotations: { summary: "The audit log of a is missing events" }
  - interval: 1m
    input_series:
      - { series: 'tailrace_group_series_incomplete{job="tailrace",instance="a"}', values: 1x60 }
    alert_rule_test:
      - { eval_time: 5m, alertname: TailraceGroupsUnwatched }
      - eval_time: 1h
        alertname: TailraceGroupsUnwatched
        exp_alerts:
          - exp_labels: { job: tailrace, instance: a, severity: warning }
            exp_annotations: { summary: "a has too many groups or offsets to report the lag of all" }
