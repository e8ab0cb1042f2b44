groups:
  - name: troupe
    rules:
      - alert: RunCrashed
        # It ends with a resume, or after a day, so that old runs in the folder raise none.
        expr: >-
          troupe_run_state{state=~"failed|killed"}
          and on(run) troupe_run_silent_seconds < 86400
        for: 10s
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }} has ended as {{ $labels.state }}. See troupe status."
      - alert: LearnerStalled
        expr: increase(troupe_updates_total[10m]) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }} has made no update for a long time. See troupe status."
      - alert: ActorsLost
        expr: troupe_actors_alive < 0.5 * troupe_actors_wanted
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has under half of its actors. See troupe logs."
      - alert: LagGrowing
        expr: >-
          avg_over_time(troupe_policy_lag[5m])
          > 2 * avg_over_time(troupe_policy_lag[15m] offset 15m) + 2
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The actors of {{ $labels.run }} play with ever older weights. Use fewer."
      - alert: CheckpointOld
        expr: troupe_checkpoint_age_seconds > 1800
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.run }} has not saved for half an hour. See checkpoint.every_s."
      - alert: ReplayNearlyOutOfMemory
        expr: troupe_replay_bytes > 0.9 * troupe_replay_max_bytes
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The replay of {{ $labels.run }} is nearly out of room, and will evict early."
