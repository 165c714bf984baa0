# Alerts on what `pinmemctl metrics` writes. docs/alerts.md says what to do about each.
groups:
  - name: pinmem
    rules:
      - alert: PinmemDown
        expr: pinmem_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "pinmemd on {{ $labels.instance }} does not answer"
          description: Running clients keep their slices, but get no more. Run pinmemctl doctor.

      - alert: PinmemMetricsStale
        expr: time() - node_textfile_mtime_seconds{file=~"(.*/)?pinmem\\.prom"} > 300
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "pinmem's metrics on {{ $labels.instance }} are stale"
          description: The other alerts see old values. Check pinmem-metrics.timer.

      - alert: PinmemPoolNearlyFull
        expr: >
          (sum without (state) (pinmem_pool_bytes{state="leased"})
           - (pinmem_pool_evictable_bytes or 0 * pinmem_pool_capacity_bytes))
          / (pinmem_pool_capacity_bytes > 0) > 0.9
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Pool {{ $labels.pool }} on {{ $labels.instance }} is {{ $value | humanizePercentage }} leased"
          description: See who holds it with pinmemctl list.

      - alert: PinmemOutOfSpace
        expr: increase(pinmem_refusals_total{reason="space"}[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "pinmemd on {{ $labels.instance }} refused requests for lack of memory"
          description: Grow the pools with pinmemctl pool resize, or lower the quotas.

      - alert: PinmemQuotaRefusals
        expr: increase(pinmem_account_refusals_total[5m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.kind }} {{ $labels.name }} on {{ $labels.instance }} keeps hitting its quota"
          description: Compare its use and its limit with pinmemctl quota.

      # Bytes go missing for a moment whenever a client with pins crashes.
      - alert: PinmemMemoryMissing
        expr: pinmem_pool_bytes{state="missing"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} on {{ $labels.instance }} lacks {{ $value | humanize1024 }}B"
          description: A device still pins them, or another program took the hugepages.

      # A new guarantee takes nothing from a running client, so a short shortfall is normal.
      - alert: PinmemGuaranteeShortfall
        expr: pinmem_guarantee_shortfall_bytes > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Guarantees on {{ $labels.instance }} lack {{ $value | humanize1024 }}B"
          description: pinmemctl guarantee shows whose, and pinmemctl list who holds the memory.

      - alert: PinmemPoolDegraded
        expr: pinmem_pool_fallback == 1 or pinmem_pool_locked == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Pool {{ $labels.pool }} on {{ $labels.instance }} has fallen back or is not locked"
          description: pinmemctl status gives the reason.

      - alert: PinmemSlowHandOut
        expr: histogram_quantile(0.9, rate(pinmem_hand_out_seconds_bucket[10m])) > 0.1
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Clients on {{ $labels.instance }} wait for their slices"
          description: They take memory faster than it is zeroed, or wait for each other. Grow the pools.

      - alert: PinmemRestartUnsafe
        expr: pinmem_unstored_extents > 0 or pinmem_ledger_fault == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "A restart of pinmemd on {{ $labels.instance }} would forget slices"
          description: The fd store is full, or the ledger cannot be written. Run pinmemctl doctor.
