# A Prometheus rule file. The chart makes a PrometheusRule of it, with monitoring.alerts.runbookUrl.
groups:
  - name: warmstart
    rules:
      - alert: WarmstartStartsMissing
        expr: |
          sum(increase(warmstart_start_reasons_total{reason!~"Restored|Disabled|KernelsBuilt"}[1h])) >= 3
          and
          sum(increase(warmstart_start_reasons_total{reason!~"Restored|Disabled|KernelsBuilt"}[1h]))
            / sum(increase(warmstart_start_reasons_total{reason!="Disabled"}[1h])) > 0.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Most starts of the last hour had to compile.
          runbook_url: docs/runbook.md#warmstartstartsmissing
      - alert: WarmstartPodsUnreported
        expr: sum by (resource_namespace) (warmstart_labelled_pods{outcome="unreported"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Labelled pods in {{ $labels.resource_namespace }} run without the cache."
          runbook_url: docs/runbook.md#warmstartpodsunreported
      - alert: WarmstartStartStuck
        expr: max by (resource_namespace, starting_pod, phase) (warmstart_starting_pod_phase_seconds) > 1800
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Pod {{ $labels.resource_namespace }}/{{ $labels.starting_pod }} has been in the phase {{ $labels.phase }} for over half an hour."
          runbook_url: docs/runbook.md#warmstartstartstuck
      - alert: WarmstartStartSlowerAfterRollout
        # Scheduling and pulls vary from pod to pod, whatever was rolled out.
        expr: |
          sum by (resource_namespace, resource) (warmstart_resource_start_phase_seconds{rollout="after", phase!~"scheduling|pull"})
            > 30 + 1.5 * sum by (resource_namespace, resource) (warmstart_resource_start_phase_seconds{rollout="before", phase!~"scheduling|pull"})
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.resource_namespace }}/{{ $labels.resource }} starts much more slowly since its last rollout."
          runbook_url: docs/runbook.md#warmstartstartslowerafterrollout
      - alert: WarmstartRolloutStuck
        expr: |
          count by (resource_namespace, resource) (warmstart_resource_condition{type="Progressing", reason!~"Complete|Prewarming|RollingOut|Paused"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The rollout of {{ $labels.resource_namespace }}/{{ $labels.resource }} needs someone to act."
          runbook_url: docs/runbook.md#warmstartrolloutstuck
      - alert: WarmstartPrewarmCold
        # Its repeats come and go, so the hour is looked at as a whole.
        expr: |
          count by (resource_namespace, resource, reason) (count_over_time(warmstart_resource_condition{type="Prewarmed", reason=~"CacheUnavailable|NotRestorable|Unsupported|NotScheduled|EntryLost|PodsMiss|NewHardware"}[1h]))
            unless on (resource_namespace, resource) warmstart_resource_condition{type="Prewarmed", reason=~"Published|Skipped"}
            and on (resource_namespace, resource) warmstart_resource_condition{type="Prewarmed"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.resource_namespace }}/{{ $labels.resource }} is not prewarmed: {{ $labels.reason }}."
          runbook_url: docs/runbook.md#warmstartprewarmcold
      - alert: WarmstartEntryQuarantined
        expr: sum(increase(warmstart_cache_quarantines_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: An entry broke a start or failed a prewarm, and was quarantined.
          runbook_url: docs/runbook.md#warmstartentryquarantined
      - alert: WarmstartEntryRejected
        expr: sum by (source) (increase(warmstart_cache_rejected_entries_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "An entry in the {{ $labels.source }} was altered, misplaced or signed by an unknown key."
          runbook_url: docs/runbook.md#warmstartentryrejected
      - alert: WarmstartSigningKeyLost
        expr: max(warmstart_cache_unknown_key_entries) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} entries were signed with a key that the cache service does not have."
          runbook_url: docs/runbook.md#warmstartsigningkeylost
      - alert: WarmstartCacheErrors
        expr: sum by (backend) (increase(warmstart_cache_errors_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The cache service keeps failing to reach its back end: {{ $labels.backend }}."
          runbook_url: docs/runbook.md#warmstartcacheerrors
      - alert: WarmstartCacheDown
        expr: absent(warmstart_cache_publishes_total)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: No cache service can be scraped, so new pods may be compiling.
          runbook_url: docs/runbook.md#warmstartcachedown
      - alert: WarmstartOperatorDown
        expr: absent(warmstart_operator_failing_resources)
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: The operator cannot be scraped, so resources may be neither scaled nor rolled out.
          runbook_url: docs/runbook.md#warmstartoperatordown
      - alert: WarmstartReconcilesFailing
        expr: sum(warmstart_operator_failing_resources) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The operator keeps failing to reconcile a resource.
          runbook_url: docs/runbook.md#warmstartreconcilesfailing
