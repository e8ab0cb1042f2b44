global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yml]

alerting:
  # `troupe monitor --alertmanager URL` fills this in its copy. For compose.yaml, write it here:
  # [{static_configs: [{targets: ["HOST:9093"]}]}]
  alertmanagers: []

scrape_configs:
  # `troupe monitor` rewrites its copy of targets.json as runs begin and end. The one beside this
  # file is for compose.yaml.
  - job_name: troupe
    file_sd_configs:
      - files: [targets.json]
        refresh_interval: 5s
    relabel_configs:
      # A resumed run has a new port, and is still the same run.
      - {source_labels: [run], target_label: instance}
