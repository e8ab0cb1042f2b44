# For `promtool test rules`. In each test one run is ill, and one is well.
rule_files: [../../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'troupe_updates_total{run="ill"}', values: 1+5x5 26x30}
      - {series: 'troupe_updates_total{run="well"}', values: 1+1x35}
    promql_expr_test:
      - expr: &firing count by(alertname, run) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples: []
      - expr: *firing
        eval_time: 25m
        exp_samples: [{labels: '{alertname="LearnerStalled", run="ill"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'troupe_actors_alive{run="ill"}', values: 3x20}
      - {series: 'troupe_actors_alive{run="well"}', values: 0x4 8x15}
      - {series: 'troupe_actors_wanted{run="ill"}', values: 8x20}
      - {series: 'troupe_actors_wanted{run="well"}', values: 8x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 11m
        exp_samples: [{labels: '{alertname="ActorsLost", run="ill"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'troupe_policy_lag{run="ill"}', values: 2x30 10x15}
      - {series: 'troupe_policy_lag{run="well"}', values: 40x45}
    promql_expr_test:
      - expr: *firing
        eval_time: 42m
        exp_samples: [{labels: '{alertname="LagGrowing", run="ill"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'troupe_checkpoint_age_seconds{run="ill"}', values: 0+60x35}
      - {series: 'troupe_checkpoint_age_seconds{run="well"}', values: 290x35}
    promql_expr_test:
      - expr: *firing
        eval_time: 32m
        exp_samples: [{labels: '{alertname="CheckpointOld", run="ill"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'troupe_replay_bytes{run="ill"}', values: 95x5}
      - {series: 'troupe_replay_bytes{run="well"}', values: 80x5}
      - {series: 'troupe_replay_max_bytes{run="ill"}', values: 100x5}
      - {series: 'troupe_replay_max_bytes{run="well"}', values: 100x5}
    promql_expr_test:
      - expr: *firing
        eval_time: 3m
        exp_samples: [{labels: '{alertname="ReplayNearlyOutOfMemory", run="ill"}', value: 1}]
  - interval: 1m
    input_series:
      - {series: 'troupe_run_state{run="ill", state="running"}', values: 1x2 stale}
      - {series: 'troupe_run_state{run="ill", state="killed"}', values: _x3 1x5}
      - {series: 'troupe_run_state{run="broken", state="failed"}', values: 1x8}
      - {series: 'troupe_run_state{run="well", state="finished"}', values: 1x8}
      - {series: 'troupe_run_state{run="paused", state="stopped"}', values: 1x8}
      - {series: 'troupe_run_state{run="old", state="failed"}', values: 1x8}
      - {series: 'troupe_run_silent_seconds{run="ill"}', values: 0+60x8}
      - {series: 'troupe_run_silent_seconds{run="broken"}', values: 0+60x8}
      - {series: 'troupe_run_silent_seconds{run="well"}', values: 0+60x8}
      - {series: 'troupe_run_silent_seconds{run="paused"}', values: 0+60x8}
      - {series: 'troupe_run_silent_seconds{run="old"}', values: 100000+60x8}
    promql_expr_test:
      - expr: *firing
        eval_time: 5m
        exp_samples:
          - {labels: '{alertname="RunCrashed", run="ill"}', value: 1}
          - {labels: '{alertname="RunCrashed", run="broken"}', value: 1}
