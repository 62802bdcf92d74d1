# docker compose -f docker-compose.yml -f docker-compose.gpu.yml up
services:
  jumpflow:
    build:
      context: .
      args:
        TORCH: cuda
    image: jumpflow:cuda
    environment:
      JUMPFLOW_DEVICE: cuda # so that a missing GPU is an error, and not a slow server
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: 1
              capabilities: [gpu]
