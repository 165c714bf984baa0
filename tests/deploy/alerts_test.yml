# For `promtool test rules`. On node "bad" each fault lasts; on "ok" it is brief or below its bound.
rule_files: [../../tools/prometheus/alerts.yml]
evaluation_interval: 1m

tests:
  - name: down, but not during a restart
    interval: 1m
    input_series:
      - {series: 'pinmem_up{instance="bad"}', values: 1 0 0 0}
      - {series: 'pinmem_up{instance="ok"}', values: 1 1 1 0}
    alert_rule_test:
      - alertname: PinmemDown
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, instance: bad}
            exp_annotations:
              summary: pinmemd on bad does not answer
              description: Running clients keep their slices, but get no more. Run pinmemctl doctor.

  - name: a stale file of ours
    interval: 1m
    input_series:
      - {series: 'node_textfile_mtime_seconds{instance="bad",file="/a/pinmem.prom"}', values: 0x10}
      - {series: 'node_textfile_mtime_seconds{instance="ok",file="pinmem.prom"}', values: 0+60x10}
      - {series: 'node_textfile_mtime_seconds{instance="ok",file="apt.prom"}', values: 0x10}
    alert_rule_test:
      - alertname: PinmemMetricsStale
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, file: /a/pinmem.prom}
            exp_annotations:
              summary: pinmem's metrics on bad are stale
              description: The other alerts see old values. Check pinmem-metrics.timer.

  - name: pools
    interval: 1m
    input_series:
      - {series: 'pinmem_pool_capacity_bytes{instance="bad",pool="p"}', values: 100x20}
      - {series: 'pinmem_pool_bytes{instance="bad",pool="p",state="leased"}', values: 95x20}
      - {series: 'pinmem_pool_capacity_bytes{instance="ok",pool="p"}', values: 100x20}
      - {series: 'pinmem_pool_bytes{instance="ok",pool="p",state="leased"}', values: 90x20}
      - {series: 'pinmem_pool_bytes{instance="ok",pool="p",state="ready"}', values: 10x20}
      - {series: 'pinmem_pool_capacity_bytes{instance="ok",pool="cache"}', values: 100x20}
      - {series: 'pinmem_pool_bytes{instance="ok",pool="cache",state="leased"}', values: 100x20}
      - {series: 'pinmem_pool_evictable_bytes{instance="ok",pool="cache"}', values: 60x20}
      - {series: 'pinmem_pool_bytes{instance="bad",pool="p",state="missing"}', values: 2097152x20}
      - {series: 'pinmem_pool_bytes{instance="ok",pool="p",state="missing"}', values: 0x17 9x2}
      - {series: 'pinmem_pool_fallback{instance="bad",pool="p"}', values: 1x20}
      - {series: 'pinmem_pool_locked{instance="bad",pool="q"}', values: 0x20}
      - {series: 'pinmem_pool_fallback{instance="ok",pool="p"}', values: 0x20}
      - {series: 'pinmem_pool_locked{instance="ok",pool="p"}', values: 1x20}
    alert_rule_test:
      - alertname: PinmemPoolNearlyFull
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: info, instance: bad, pool: p}
            exp_annotations:
              summary: Pool p on bad is 95% leased
              description: See who holds it with pinmemctl list.
      - alertname: PinmemMemoryMissing
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, pool: p, state: missing}
            exp_annotations:
              summary: Pool p on bad lacks 2MiB
              description: A device still pins them, or another program took the hugepages.
      - alertname: PinmemPoolDegraded
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, pool: p}
            exp_annotations:
              summary: Pool p on bad has fallen back or is not locked
              description: pinmemctl status gives the reason.
          - exp_labels: {severity: warning, instance: bad, pool: q}
            exp_annotations:
              summary: Pool q on bad has fallen back or is not locked
              description: pinmemctl status gives the reason.

  - name: refusals, whose counters a restart resets
    interval: 1m
    input_series:
      - {series: 'pinmem_refusals_total{instance="bad",reason="space"}', values: 0x17 1x2}
      - {series: 'pinmem_refusals_total{instance="ok",reason="space"}', values: 5x17 0x2}
      - {series: 'pinmem_refusals_total{instance="ok",reason="quota"}', values: 0+1x20}
      - series: 'pinmem_account_refusals_total{instance="bad",kind="user",name="games"}'
        values: 0+1x20
      - series: 'pinmem_account_refusals_total{instance="ok",kind="user",name="games"}'
        values: 0x17 50x2
    alert_rule_test:
      - alertname: PinmemOutOfSpace
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad, reason: space}
            exp_annotations:
              summary: pinmemd on bad refused requests for lack of memory
              description: Grow the pools with pinmemctl pool resize, or lower the quotas.
      - alertname: PinmemQuotaRefusals
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: info, instance: bad, kind: user, name: games}
            exp_annotations:
              summary: user games on bad keeps hitting its quota
              description: Compare its use and its limit with pinmemctl quota.

  - name: a shortfall that lasts, but not one that ending leases make up
    interval: 1m
    input_series:
      - {series: 'pinmem_guarantee_shortfall_bytes{instance="bad"}', values: 8388608x5 2097152x9}
      - {series: 'pinmem_guarantee_shortfall_bytes{instance="ok"}', values: 9x7 0 9x6}
    alert_rule_test:
      - alertname: PinmemGuaranteeShortfall
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: Guarantees on bad lack 2MiB
              description: pinmemctl guarantee shows whose, and pinmemctl list who holds the memory.

  - name: slow hand-outs
    interval: 1m
    input_series:
      - {series: 'pinmem_hand_out_seconds_bucket{instance="bad",le="0.1"}', values: 0+50x20}
      - {series: 'pinmem_hand_out_seconds_bucket{instance="bad",le="1"}', values: 0+100x20}
      - {series: 'pinmem_hand_out_seconds_bucket{instance="bad",le="+Inf"}', values: 0+100x20}
      - {series: 'pinmem_hand_out_seconds_bucket{instance="ok",le="0.1"}', values: 0+95x20}
      - {series: 'pinmem_hand_out_seconds_bucket{instance="ok",le="1"}', values: 0+100x20}
      - {series: 'pinmem_hand_out_seconds_bucket{instance="ok",le="+Inf"}', values: 0+100x20}
    alert_rule_test:
      - alertname: PinmemSlowHandOut
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: info, instance: bad}
            exp_annotations:
              summary: Clients on bad wait for their slices
              description: They take memory faster than it is zeroed, or wait for each other. Grow the pools.

  - name: a restart would lose state
    interval: 1m
    input_series:
      - {series: 'pinmem_unstored_extents{instance="bad"}', values: 3x10}
      - {series: 'pinmem_ledger_fault{instance="worse"}', values: 1x10}
      - {series: 'pinmem_unstored_extents{instance="ok"}', values: 0x10}
      - {series: 'pinmem_ledger_fault{instance="ok"}', values: 0x10}
    alert_rule_test:
      - alertname: PinmemRestartUnsafe
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, instance: bad}
            exp_annotations:
              summary: A restart of pinmemd on bad would forget slices
              description: The fd store is full, or the ledger cannot be written. Run pinmemctl doctor.
          - exp_labels: {severity: warning, instance: worse}
            exp_annotations:
              summary: A restart of pinmemd on worse would forget slices
              description: The fd store is full, or the ledger cannot be written. Run pinmemctl doctor.
