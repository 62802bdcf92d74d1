# promtool test rules deploy/prometheus/alerts.test.yml
# Each alert waits its time, then fires for the faulty series alone. Values are a minute apart.
rule_files:
  - alerts.yml

tests:
  - name: One stays down, one misses a scrape, and another job is not ours
    interval: 1m
    input_series:
      - {series: 'up{job="jumpflow", instance="a"}', values: 1 0x9}
      - {series: 'up{job="jumpflow", instance="b"}', values: 1 1 1 1 0 1x5}
      - {series: 'up{job="other", instance="c"}', values: 0x9}
    alert_rule_test:
      - {alertname: JumpflowDown, eval_time: 2m, exp_alerts: []}
      - alertname: JumpflowDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {instance: a, job: jumpflow, severity: critical}
            exp_annotations:
              summary: a does not answer.
              action: Read the end of its log for the cause, and start it again.

  - name: One never gets ready, and one takes three minutes
    interval: 1m
    input_series:
      - {series: 'jumpflow_ready{instance="a"}', values: 0x15}
      - {series: 'jumpflow_ready{instance="b"}', values: 0x2 1x12}
    alert_rule_test:
      - {alertname: JumpflowNotReady, eval_time: 2m, exp_alerts: []}
      - alertname: JumpflowNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: a runs but takes no work.
              action: Its log says whether it is warming up or draining. If neither moves on, restart it.

  - name: One starts four times, and one twice
    interval: 1m
    input_series:
      - {series: 'jumpflow_process_start_time_seconds{instance="a"}', values: 1 1 2 2 3 3 4 4}
      - {series: 'jumpflow_process_start_time_seconds{instance="b"}', values: 1 1 2x5}
    alert_rule_test:
      - {alertname: JumpflowRestarting, eval_time: 5m, exp_alerts: []}
      - alertname: JumpflowRestarting
        eval_time: 7m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: a keeps restarting.
              action: Look in its log for a stuck engine or a broken device, and in the host's for a lack of memory.

  - name: 2% fail on one, however many probes succeed, and 0.5% on the other
    interval: 1m
    input_series:
      - {series: 'jumpflow_requests_total{instance="a", route="/sample", status="200"}', values: 0+98x20}
      - {series: 'jumpflow_requests_total{instance="a", route="/sample", status="500"}', values: 0+2x20}
      - {series: 'jumpflow_refusals_total{instance="a", code="internal"}', values: 0+2x20}
      - {series: 'jumpflow_requests_total{instance="a", route="/health", status="200"}', values: 0+1000x20}
      - {series: 'jumpflow_requests_total{instance="b", route="/sample", status="200"}', values: 0+199x20}
      - {series: 'jumpflow_requests_total{instance="b", route="/sample", status="500"}', values: 0+1x20}
      - {series: 'jumpflow_refusals_total{instance="b", code="internal"}', values: 0+1x20}
    alert_rule_test:
      - {alertname: JumpflowFailing, eval_time: 4m, exp_alerts: []}
      - alertname: JumpflowFailing
        eval_time: 7m
        exp_alerts:
          - exp_labels: {instance: a, severity: critical}
            exp_annotations:
              summary: a fails on over 1% of requests.
              action: Its log has each cause. If this began with a reload, put the earlier checkpoint back.

  - name: One refuses 10% and the other 2%
    interval: 1m
    input_series:
      - {series: 'jumpflow_requests_total{instance="a", route="/sample", status="200"}', values: 0+90x20}
      - {series: 'jumpflow_requests_total{instance="a", route="/sample", status="429"}', values: 0+10x20}
      - {series: 'jumpflow_requests_total{instance="b", route="/sample", status="200"}', values: 0+98x20}
      - {series: 'jumpflow_requests_total{instance="b", route="/sample", status="429"}', values: 0+2x20}
    alert_rule_test:
      - {alertname: JumpflowOverloaded, eval_time: 9m, exp_alerts: []}
      - alertname: JumpflowOverloaded
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: a turns away over 5% of requests.
              action: Add a replica, or have clients send less. A longer queue only makes them wait.

  - name: One misses 10%, and the other is idle
    interval: 1m
    input_series:
      - {series: 'jumpflow_requests_total{instance="a", route="/loglik", status="200"}', values: 0+90x20}
      - {series: 'jumpflow_requests_total{instance="a", route="/loglik", status="504"}', values: 0+10x20}
      - {series: 'jumpflow_refusals_total{instance="a", code="deadline"}', values: 0+10x20}
      - {series: 'jumpflow_requests_total{instance="b", route="/sample", status="200"}', values: 7x20}
      - {series: 'jumpflow_requests_total{instance="b", route="/sample", status="504"}', values: 7x20}
      - {series: 'jumpflow_refusals_total{instance="b", code="deadline"}', values: 7x20}
    alert_rule_test:
      - {alertname: JumpflowMissingDeadlines, eval_time: 9m, exp_alerts: []}
      - alertname: JumpflowMissingDeadlines
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: a misses the deadline of over 5% of requests.
              action: If they wait in the queue, add a replica. If not, have clients split them or allow more time.

  - name: One file stays bad, and one is only half copied for a minute
    interval: 1m
    input_series:
      - {series: 'jumpflow_bad_checkpoints{instance="a"}', values: 0 1x9}
      - {series: 'jumpflow_bad_checkpoints{instance="b"}', values: 0 1 1 0x7}
    alert_rule_test:
      - {alertname: JumpflowBadCheckpoint, eval_time: 2m, exp_alerts: []}
      - alertname: JumpflowBadCheckpoint
        eval_time: 7m
        exp_alerts:
          - exp_labels: {instance: a, severity: warning}
            exp_annotations:
              summary: a cannot load a served file.
              action: Its log names the file and the fault. Replace or remove it before the next restart.

  - name: Replicas differ on one model and agree on the other
    interval: 1m
    input_series:
      - {series: 'jumpflow_model_info{instance="a", model="names", revision="1"}', values: 1x20}
      - {series: 'jumpflow_model_info{instance="b", model="names", revision="2"}', values: 1x20}
      - {series: 'jumpflow_model_info{instance="a", model="places", revision="3"}', values: 1x20}
      - {series: 'jumpflow_model_info{instance="b", model="places", revision="3"}', values: 1x20}
    alert_rule_test:
      - {alertname: JumpflowMixedRevisions, eval_time: 14m, exp_alerts: []}
      - alertname: JumpflowMixedRevisions
        eval_time: 16m
        exp_alerts:
          - exp_labels: {model: names, severity: warning}
            exp_annotations:
              summary: Replicas serve different revisions of names.
              action: Find the replica that is behind on the dashboard, and copy the checkpoint to it.

  - name: One holds 95% and the other half
    interval: 1m
    input_series:
      - {series: 'jumpflow_gpu_memory_bytes{instance="a", gpu="0", state="reserved"}', values: 95x20}
      - {series: 'jumpflow_gpu_memory_bytes{instance="a", gpu="0", state="total"}', values: 100x20}
      - {series: 'jumpflow_gpu_memory_bytes{instance="b", gpu="0", state="reserved"}', values: 50x20}
      - {series: 'jumpflow_gpu_memory_bytes{instance="b", gpu="0", state="total"}', values: 100x20}
    alert_rule_test:
      - {alertname: JumpflowGpuMemoryLow, eval_time: 14m, exp_alerts: []}
      - alertname: JumpflowGpuMemoryLow
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: a, gpu: "0", severity: warning}
            exp_annotations:
              summary: a holds over 90% of its GPU's memory.
              action: Lower --batch-tokens, or serve fewer models on this replica.

  - name: One model's traffic is odd, one's is as expected, and one's is too thin to tell
    interval: 1m
    input_series:
      - {series: 'jumpflow_percentile_bucket{model="odd", le="5.0"}', values: 0+30x60}
      - {series: 'jumpflow_percentile_count{model="odd"}', values: 0+100x60}
      - {series: 'jumpflow_percentile_bucket{model="usual", le="5.0"}', values: 0+5x60}
      - {series: 'jumpflow_percentile_count{model="usual"}', values: 0+100x60}
      - {series: 'jumpflow_percentile_bucket{model="thin", le="5.0"}', values: 0+1x60}
      - {series: 'jumpflow_percentile_count{model="thin"}', values: 0+1x60}
    alert_rule_test:
      - {alertname: JumpflowDrift, eval_time: 20m, exp_alerts: []}
      - alertname: JumpflowDrift
        eval_time: 40m
        exp_alerts:
          - exp_labels: {model: odd, severity: info}
            exp_annotations:
              summary: Over 20% of what odd scores is as unusual as 5% of its validation data.
              action: Look at what clients send. If it is the new normal, train on it.
