http:
  routers:
    jumpflow:
      # Through a proxy, each scrape would see another replica. Prometheus asks them directly.
      rule: "!Path(`/metrics`)"
      middlewares: [retry]
      service: jumpflow

  middlewares:
    retry: # a replica that has crashed refuses connections before a check finds it out
      retry:
        attempts: 3
        status: ["502"]
        retryNonIdempotentMethod: true # no request changes anything
        # With `status`, Traefik reads a body whole before it forwards it. Otherwise it now and then cuts
        # a stream that begins at once. This is jumpflow's own --max-body-bytes.
        maxRequestBodyBytes: 8388608

  services:
    jumpflow:
      loadBalancer:
        servers:
          - url: http://jumpflow-1:8000
          - url: http://jumpflow-2:8000
        healthCheck:
          path: /ready
          interval: 1s
          timeout: 5s
