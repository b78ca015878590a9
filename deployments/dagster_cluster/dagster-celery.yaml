telemetry:
  enabled: false
nux:
  enabled: false
concurrency:
  runs:
    max_concurrent_runs: 4
storage:
  postgres:
    postgres_url:
      env: DAGSTER_POSTGRES_URL
# The workers share no disk with the web server. What a step logs is in Postgres.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager
