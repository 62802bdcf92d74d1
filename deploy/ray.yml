# serve run deploy/ray.yml       on this machine
# serve deploy deploy/ray.yml    on a running cluster; again, with other args, for a rolling update
# docs/scaling.md has the rest.
http_options:
  host: 127.0.0.1 # Ray's default is every interface
  port: 8000
  keep_alive_timeout_s: 620

logging_config:
  enable_access_log: false # each replica logs its own requests

applications:
  - name: jumpflow
    import_path: jumpflow.ray:build
    args: # the options of `jumpflow serve`
      paths: [names, molecules] # files or folders that every node can read
      device: cpu # cuda: a GPU for each replica
      threads: 1 # and as many of Ray's CPUs
    deployments:
      - name: jumpflow
        autoscaling_config:
          min_replicas: 2 # an update stops a replica before it starts the next
          max_replicas: 8
          target_ongoing_requests: 32 # for small requests; see the capacity model
          upscale_delay_s: 10
          downscale_delay_s: 300
