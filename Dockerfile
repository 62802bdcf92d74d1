# docker build -t jumpflow .                              for CPUs
# docker build -t jumpflow:cuda --build-arg TORCH=cuda .  for NVIDIA GPUs; run it with --gpus all
FROM python:3.12-slim
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore

ARG TORCH=cpu
COPY scripts/install-torch /tmp/
RUN sh /tmp/install-torch "$TORCH"

COPY . /tmp/jumpflow
RUN python -m pip install /tmp/jumpflow && rm -r /tmp/jumpflow && useradd --uid 10001 --create-home jumpflow

USER 10001
WORKDIR /home/jumpflow
ENV JUMPFLOW_HOST=0.0.0.0 JUMPFLOW_PORT=8000
EXPOSE 8000
HEALTHCHECK --interval=15s --timeout=5s --start-period=60s \
    CMD python -c "import http.client as h; c = h.HTTPConnection('127.0.0.1', $JUMPFLOW_PORT); c.request('GET', '/health'); exit(c.getresponse().status != 200)"
ENTRYPOINT ["jumpflow"]
CMD ["serve"]
