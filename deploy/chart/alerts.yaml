# Alert rules for Prometheus. They tell clusters apart by the labels `namespace` and `job`.
groups:
  - name: rowpump
    rules:
      - alert: RowpumpHasNoLeader
        expr: max by (namespace, job) (rowpump_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: No coordinator leads, so no job moves. Look at etcd.
      - alert: RowpumpIsDown
        expr: >-
          max by (namespace, job) (max_over_time(rowpump_leader[1h]))
          unless max by (namespace, job) (rowpump_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No coordinator answers.
      - alert: RowpumpHasNoWorkers
        expr: max by (namespace, job) (rowpump_threads) == 0 and max by (namespace, job) (rowpump_jobs) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Jobs are waiting, and no worker is ready.
      - alert: RowpumpJobFailed
        expr: max by (namespace, job, name) (rowpump_job_failed) == 1
        labels: {severity: warning}
        annotations:
          summary: The job {{ $labels.name }} has failed. `rowpump status` says why.
      - alert: RowpumpJobIsHeld
        expr: max by (namespace, job) (rowpump_held_jobs) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Jobs have been held up for half an hour. `rowpump jobs --json` says by what.
      - alert: RowpumpCommitIsStuck
        expr: >-
          max by (namespace, job) (rowpump_jobs{state="committing"}) > 0
          and sum by (namespace, job) (increase(rowpump_ended_jobs_total[15m])) == 0
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: A job has been committing for a quarter of an hour.
      - alert: RowpumpBacklogIsLong
        expr: max by (namespace, job) (rowpump_waiting_units) > 10 * max by (namespace, job) (rowpump_threads)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: For an hour, more than ten units have waited for each thread. Add workers.
      - alert: RowpumpIsBehindTheLog
        expr: max by (namespace, job, name) (rowpump_change_lag_seconds) > 300
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.name }} is {{ $value | humanizeDuration }} behind the log that it follows."
      - alert: RowpumpIsRetrying
        expr: sum by (namespace, job) (increase(rowpump_retries_total[5m])) > 5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Units keep being retried. A worker, a disk or the network is failing.
      - alert: RowpumpRejectsManyRows
        expr: >-
          sum by (namespace, job) (increase(rowpump_rejected_rows_total[15m]))
          / sum by (namespace, job) (increase(rowpump_read_rows_total[15m])) > 0.05
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the rows read lately were errors."
