# For `dagster dev` in this checkout. foldwise writes the same settings into a new home.
telemetry:
  enabled: false

# The dialog that asks new users for their e-mail address.
nux:
  enabled: false

# Steps print nothing, and capturing their output would take the terminal from the progress bar.
compute_logs:
  module: dagster._core.storage.noop_compute_log_manager
  class: NoOpComputeLogManager

concurrency:
  runs:
    max_concurrent_runs: 4

# Fails a run that was launched but never started, which would hold up its experiment's next ticks.
run_monitoring:
  enabled: true
