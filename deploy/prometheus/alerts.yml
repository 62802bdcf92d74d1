groups:
  - name: jumpflow
    rules:
      - alert: JumpflowDown
        expr: up{job="jumpflow"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer."
          action: Read the end of its log for the cause, and start it again.

      - alert: JumpflowNotReady
        expr: jumpflow_ready == 0
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} runs but takes no work."
          action: Its log says whether it is warming up or draining. If neither moves on, restart it.

      - alert: JumpflowRestarting
        expr: changes(jumpflow_process_start_time_seconds[30m]) >= 3
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting."
          action: Look in its log for a stuck engine or a broken device, and in the host's for a lack of memory.

      # By the code, since a stream that fails has already sent the status 200.
      - alert: JumpflowFailing
        expr: |
          sum by (instance) (rate(jumpflow_refusals_total{code="internal"}[5m]))
            / sum by (instance) (rate(jumpflow_requests_total{route=~"/sample|/loglik"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} fails on over 1% of requests."
          action: Its log has each cause. If this began with a reload, put the earlier checkpoint back.

      - alert: JumpflowOverloaded
        expr: |
          sum by (instance) (rate(jumpflow_requests_total{route=~"/sample|/loglik", status="429"}[5m]))
            / sum by (instance) (rate(jumpflow_requests_total{route=~"/sample|/loglik"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} turns away over 5% of requests."
          action: Add a replica, or have clients send less. A longer queue only makes them wait.

      - alert: JumpflowMissingDeadlines
        expr: |
          sum by (instance) (rate(jumpflow_refusals_total{code="deadline"}[5m]))
            / sum by (instance) (rate(jumpflow_requests_total{route=~"/sample|/loglik"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} misses the deadline of over 5% of requests."
          action: If they wait in the queue, add a replica. If not, have clients split them or allow more time.

      - alert: JumpflowBadCheckpoint
        expr: jumpflow_bad_checkpoints > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot load a served file."
          action: Its log names the file and the fault. Replace or remove it before the next restart.

      - alert: JumpflowMixedRevisions
        expr: count by (model) (count by (model, revision) (jumpflow_model_info)) > 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Replicas serve different revisions of {{ $labels.model }}."
          action: Find the replica that is behind on the dashboard, and copy the checkpoint to it.

      - alert: JumpflowGpuMemoryLow
        expr: |
          jumpflow_gpu_memory_bytes{state="reserved"}
            / ignoring (state) jumpflow_gpu_memory_bytes{state="total"} > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds over 90% of its GPU's memory."
          action: Lower --batch-tokens, or serve fewer models on this replica.

      # Traffic like the validation data puts 5% there. Too few sequences would say nothing.
      - alert: JumpflowDrift
        expr: |
          sum by (model) (increase(jumpflow_percentile_bucket{le="5.0"}[1h]))
            / (sum by (model) (increase(jumpflow_percentile_count[1h])) >= 200) > 0.2
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Over 20% of what {{ $labels.model }} scores is as unusual as 5% of its validation data."
          action: Look at what clients send. If it is the new normal, train on it.
