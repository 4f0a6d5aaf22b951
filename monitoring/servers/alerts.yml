groups:
  - name: unstyle
    rules:
      # A hung rank still answers scrapes, so this goes by its last step.
      - alert: UnstyleStalled
        expr: time() - max by (run) (unstyle_last_step_timestamp_seconds) > 240
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }} has taken no step for four minutes"

      - alert: UnstyleRankDown
        expr: up{job="unstyle"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The rank at {{ $labels.instance }} does not answer"

      # All ranks' steps take equally long. The slow one is the one that the others wait for.
      - alert: UnstyleStraggler
        expr: >
          sum by (run, rank) (rate(unstyle_activity_seconds_total{activity!="exchanging"}[5m]))
          > on (run) group_left 1.5 * min by (run) (
          sum by (run, rank) (rate(unstyle_activity_seconds_total{activity!="exchanging"}[5m])))
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Rank {{ $labels.rank }} of {{ $labels.run }} is holding the others back"

      - alert: UnstyleStarvedOfData
        expr: >
          sum by (run, rank) (rate(unstyle_activity_seconds_total{activity="loading"}[5m]))
          / sum by (run, rank) (rate(unstyle_activity_seconds_total[5m])) > 0.3
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Rank {{ $labels.rank }} of {{ $labels.run }} waits for its images"

      # The run ends at once, so the alert has to outlast its series.
      - alert: UnstyleNonFiniteLoss
        expr: max by (run) (max_over_time(unstyle_diverged[15m])) == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.run }} stopped on a loss or gradient that is not finite"

      # Either all fakes are alike, or the discriminator is never wrong.
      - alert: UnstyleGanCollapsed
        expr: >
          max by (run) (avg_over_time(unstyle_health{figure="fake_spread"}[10m])) < 0.02
          or (max by (run) (max_over_time(unstyle_health{figure="fake_accepted"}[10m])) == 0
          and max by (run) (min_over_time(unstyle_health{figure="real_accepted"}[10m])) == 1)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The generator of {{ $labels.run }} has collapsed"

      - alert: UnstyleOldCheckpoint
        expr: max by (run) (unstyle_checkpoint_age_seconds) > 3600
        labels: {severity: warning}
        annotations:
          summary: "A crash would cost {{ $labels.run }} over an hour; lower checkpoint_every"
