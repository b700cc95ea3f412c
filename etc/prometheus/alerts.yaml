# Made from rules/alerts.py by tests/monitoring/alert_rules.py. docs/runbook.md explains each alert.
groups:
- name: slurm-checkpoint-pool
  rules:
  - alert: SckptData70
    expr: sckpt_pool_data_ratio >= 0.7
    for: 120s
    labels:
      severity: info
    annotations:
      summary: the data of pool {{ $labels.pool }} on {{ $labels.store }} is 70% full or more
  - alert: SckptData80
    expr: sckpt_pool_data_ratio >= 0.8
    for: 60s
    labels:
      severity: warning
    annotations:
      summary: the data of pool {{ $labels.pool }} on {{ $labels.store }} is 80% full or more
  - alert: SckptData90
    expr: sckpt_pool_data_ratio >= 0.9
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: the data of pool {{ $labels.pool }} on {{ $labels.store }} is 90% full or more
  - alert: SckptMetadata70
    expr: sckpt_pool_metadata_ratio >= 0.7
    for: 120s
    labels:
      severity: warning
    annotations:
      summary: the metadata of pool {{ $labels.pool }} on {{ $labels.store }} is 70% full or more
  - alert: SckptMetadata85
    expr: sckpt_pool_metadata_ratio >= 0.85
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: the metadata of pool {{ $labels.pool }} on {{ $labels.store }} is 85% full or more
  - alert: SckptOvercommit
    expr: sckpt_pool_overcommit_ratio >= 0.9 * sckpt_pool_overcommit_limit_ratio
    for: 60s
    labels:
      severity: warning
    annotations:
      summary: pool {{ $labels.pool }} on {{ $labels.store }} is within a tenth of its overcommit limit
  - alert: SckptGroupFull
    expr: sckpt_pool_group_free_bytes < 0.1 * sckpt_pool_size_bytes and sckpt_pool_data_ratio >= 0.6
    for: 120s
    labels:
      severity: warning
    annotations:
      summary: pool {{ $labels.pool }} on {{ $labels.store }} is filling, and its volume group has little room left
  - alert: SckptStoreDown
    expr: sckpt_store_up < 1
    for: 60s
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.store }} does not serve pool {{ $labels.pool }}'
  - alert: SckptStoreLost
    expr: sckpt_store_lost > 0
    for: 0s
    labels:
      severity: critical
    annotations:
      summary: '{{ $labels.store }} is lost to pool {{ $labels.pool }}'
  - alert: SckptCopyLag
    expr: sckpt_copy_lag_seconds > sckpt_copy_lag_limit_seconds
    for: 60s
    labels:
      severity: warning
    annotations:
      summary: a checkpoint in pool {{ $labels.pool }} has long had only one copy
  - alert: SckptPathsDown
    expr: sckpt_paths_down > 0
    for: 60s
    labels:
      severity: warning
    annotations:
      summary: paths to {{ $labels.store }} on fabric {{ $labels.fabric }} are down
  - alert: SckptPathsFlapping
    expr: sckpt_path_recent_losses >= 3
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: a node keeps losing its paths to {{ $labels.store }} on fabric {{ $labels.fabric }}
  - alert: SckptCheckpointOld
    expr: sckpt_checkpoint_age_seconds > sckpt_checkpoint_age_limit_seconds
    for: 0s
    labels:
      severity: warning
    annotations:
      summary: a running job in pool {{ $labels.pool }} has long made no checkpoint
  - alert: SckptControllerDown
    expr: absent(sckpt_observed_timestamp_seconds) or time() - sckpt_observed_timestamp_seconds > 300
    for: 120s
    labels:
      severity: critical
    annotations:
      summary: no controller gives fresh metrics
