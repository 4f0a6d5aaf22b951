global:
  scrape_interval: 5s
  scrape_timeout: 4s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: unstyle
    file_sd_configs:
      # Every rank keeps a file here while it runs.
      - files: [targets/*.json]
        refresh_interval: 5s # a shared file system does not announce other nodes' writes
