# Alert rules for Prometheus. Each pool is one scrape job; see docs/monitoring.md.
groups:
  - name: farspan
    rules:
      - alert: FarspanRegionsLost
        expr: max by (job) (farspan_pool_regions{health="lost"}) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} regions of {{ $labels.job }} cannot be read in full; see farspan status."

      - alert: FarspanRegionsDegraded
        expr: max by (job) (farspan_pool_regions{health="degraded"}) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} regions of {{ $labels.job }} lack redundancy; repair may need a node with room."

      - alert: FarspanNodesDown
        expr: max by (job) (farspan_pool_nodes{state="down"}) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} nodes of {{ $labels.job }} send no heartbeats."

      - alert: FarspanNodeUnreachable
        expr: up == 0 and on (job, instance) last_over_time(farspan_uptime_seconds[6h])
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} does not answer scrapes."

      - alert: FarspanCatalogUnreachable
        expr: farspan_catalog_reachable == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot reach the catalog, so it can neither open nor repair regions."

      - alert: FarspanNodeNotReady
        expr: farspan_ready == 0 unless farspan_draining == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} is not ready; its /readyz says why."

      - alert: FarspanCorruptReads
        expr: increase(farspan_corrupt_reads_total[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has found bad blocks; its memory or spill disk may be faulty."

      - alert: FarspanSpillDiskFailing
        expr: farspan_spill_failing == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "The spill disk of {{ $labels.instance }} takes no more slabs; its log says why."

      - alert: FarspanMemoryPressure
        expr: farspan_under_pressure == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The machine of {{ $labels.instance }} is short of memory."

      - alert: FarspanPoolNearlyFull
        expr: |
          sum by (job) (farspan_memory_used_bytes + farspan_spill_used_bytes)
            / sum by (job) (farspan_memory_bytes + farspan_spill_bytes) > 0.9
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "Regions take over 90% of {{ $labels.job }}, so repair may find no room."

      - alert: FarspanTenantNearQuota
        expr: |
          max by (job, tenant) (farspan_pool_tenant_used_bytes / (farspan_pool_tenant_quota_bytes > 0))
            > 0.9
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "The regions of {{ $labels.tenant }} take over 90% of its quota."

      - alert: FarspanRepairStalled
        expr: farspan_repair_slabs_waiting > 0 and rate(farspan_repair_bytes_total[5m]) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} has slabs to fill and makes no progress."

      - alert: FarspanManyRefusals
        expr: rate(farspan_refusals_total[5m]) > 1
        for: 10m
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.instance }} keeps turning callers away; a job may have a revoked token."
