"""A Ray of one node that stays on loopback. Its driver is a process apart, which runs the functions here."""

import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

QUIET = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "none",  # else `ray start` reports that reports are off
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too: be 127.0.0.1, and seek no route to the outside
}


@contextmanager
def cluster():
    """Gives a way to call a function in the driver."""
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as home,  # short enough for Ray's sockets
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as driver,
    ):
        try:
            driver.submit(start, home).result()
            yield lambda work, *arguments: driver.submit(work, *arguments).result()
        finally:
            driver.submit(stop).result()


def start(home):
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")  # without one, Ray asks which cloud it is in
    os.environ |= QUIET | {"HOME": home, "OMP_NUM_THREADS": "1", "RAY_enable_worker_prestart": "0"}
    import ray

    ray.init(
        "local",
        namespace="serve",
        num_cpus=4,
        num_gpus=0,
        resources={"TPU": 0},  # on finding one, Ray would ask a metadata server about it
        object_store_memory=100 * 2**20,
        include_dashboard=False,
        log_to_driver=False,
        _temp_dir=home,
    )


def stop():
    import ray

    ray.shutdown()


def serve_run(config):
    from ray.serve.scripts import cli

    cli(["run", str(config), "--non-blocking"], standalone_mode=False)


def running():
    """The replicas that take requests, once there are all that there should be."""
    from ray import serve

    application = serve.status().applications["jumpflow"]
    assert application.status != "DEPLOY_FAILED", application
    return application.status == "RUNNING" and application.deployments["jumpflow"].replica_states["RUNNING"]


def inside(replica, work):
    import ray
    from ray import serve

    actor = ray.get_actor(f"SERVE_REPLICA::jumpflow#jumpflow#{replica}")
    return ray.get(actor.__ray_call__.remote(lambda _: work(serve.get_replica_context().servable_object)))


def pid_of(replica):
    return inside(replica, lambda _: os.getpid())


def break_engine(replica):
    inside(replica, lambda own: own.service.engine.inbox.put(lambda: 1 / 0))


def hold_engine(replica):
    """Its requests wait from now on."""
    import threading

    inside(replica, lambda own: own.service.engine.inbox.put(threading.Event().wait))
