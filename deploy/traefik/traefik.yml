global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  web:
    address: ":8000"
    transport:
      lifeCycle:
        graceTimeOut: 430s # at its own stop, past the longest request

providers:
  file:
    filename: /etc/traefik/routes.yml
