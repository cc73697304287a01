# For each alert, series in promtool's notation, a sample a minute. It is judged at 30 minutes.
WarmstartStartsMissing:
  fires:
    warmstart_start_reasons_total{reason="NoEntry"}: 0 4+0x30
    warmstart_start_reasons_total{reason="Restored"}: 0 1+0x30
  quiet:
    - warmstart_start_reasons_total{reason="NoEntry"}: 0 1+0x30
    - warmstart_start_reasons_total{reason="Disabled"}: 0 9+0x30
    - warmstart_start_reasons_total{reason="NoEntry"}: 0 4+0x30
      warmstart_start_reasons_total{reason="Restored"}: 0 40+0x30
WarmstartPodsUnreported:
  fires:
    warmstart_labelled_pods{resource_namespace="a", outcome="unreported"}: 1+0x30
  quiet:
    - warmstart_labelled_pods{resource_namespace="a", outcome="starting"}: 3+0x30
      warmstart_labelled_pods{resource_namespace="a", outcome="unreported"}: _x25 1+0x5
WarmstartStartStuck:
  fires:
    warmstart_starting_pod_phase_seconds{starting_pod="a", phase="download"}: 1000+60x30
  quiet:
    - warmstart_starting_pod_phase_seconds{starting_pod="a", phase="download"}: 0+60x20
      warmstart_starting_pod_phase_seconds{starting_pod="a", phase="compile"}: _x20 0+60x10
WarmstartStartSlowerAfterRollout:
  fires:
    warmstart_resource_start_phase_seconds{resource="a", rollout="before", phase="load"}: 35+0x30
    warmstart_resource_start_phase_seconds{resource="a", rollout="after", phase="load"}: 94+0x30
  quiet:
    - warmstart_resource_start_phase_seconds{resource="a", rollout="before", phase="load"}: 35+0x30
      warmstart_resource_start_phase_seconds{resource="a", rollout="after", phase="load"}: 50+0x30
      warmstart_resource_start_phase_seconds{resource="a", rollout="after", phase="pull"}: 300+0x30
      warmstart_resource_start_phase_seconds{resource="b", rollout="after", phase="load"}: 300+0x30
WarmstartRolloutStuck:
  fires:
    warmstart_resource_condition{resource="a", type="Progressing", reason="Held"}: 0+0x30
  quiet:
    - warmstart_resource_condition{resource="a", type="Progressing", reason="Complete"}: 0+0x30
      warmstart_resource_condition{resource="b", type="Progressing", reason="Prewarming"}: 1+0x30
      warmstart_resource_condition{resource="c", type="Progressing", reason="Held"}: _x25 0+0x5
WarmstartPrewarmCold:
  fires:
    warmstart_resource_condition{resource="a", type="Prewarmed", reason="NotScheduled"}: 0+0x20 stale
    warmstart_resource_condition{resource="a", type="Prewarmed", reason="Scheduling"}: _x21 0+0x9
  quiet:
    - warmstart_resource_condition{resource="a", type="Prewarmed", reason="EntryLost"}: 0+0x20 stale
      warmstart_resource_condition{resource="a", type="Prewarmed", reason="Published"}: _x21 1+0x9
    - warmstart_resource_condition{resource="gone", type="Prewarmed", reason="EntryLost"}: 0+0x20 stale
WarmstartEntryQuarantined:
  fires: {warmstart_cache_quarantines_total: 0 1+0x30}
  quiet: [{warmstart_cache_quarantines_total: 1+0x30}]
WarmstartEntryRejected:
  fires: {warmstart_cache_rejected_entries_total: 0 1+0x30}
  quiet: [{warmstart_cache_rejected_entries_total: 1+0x30}]
WarmstartCacheErrors:
  fires: {warmstart_cache_errors_total: 0+2x30}
  quiet: [{warmstart_cache_errors_total: 0+0x22 5+0x8}]
WarmstartCacheDown:
  fires: {warmstart_cache_publishes_total: 0+0x5 stale}
  quiet: [{warmstart_cache_publishes_total: 0+0x25 stale}]
WarmstartOperatorDown:
  fires: {warmstart_operator_failing_resources: 0+0x5 stale}
  quiet: [{warmstart_operator_failing_resources: 0+0x25 stale}]
WarmstartReconcilesFailing:
  fires: {warmstart_operator_failing_resources: 1+0x30}
  quiet: [{warmstart_operator_failing_resources: 0+0x25 1+0x5}]
WarmstartSigningKeyLost:
  fires:
    warmstart_cache_unknown_key_entries: 12+0x30
  quiet:
    - warmstart_cache_unknown_key_entries: 0+0x30
