import sys
from types import SimpleNamespace

import pytest
from hypothesis import settings

from jumpflow import cli
from tests.support import random_model, running, service_of

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=100)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def client():
    models = [
        random_model(),
        random_model("noisy", source="uniform"),
        random_model("sampler", flow=False),
        random_model("scorer", "aé=", denoiser=False),
    ]
    with running(service_of(*models)) as client:
        yield client


@pytest.fixture
def jumpflow(capsys, monkeypatch):
    """Run the command line in this process. `status` is 0, or the number or message that it exits with."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["jumpflow", *map(str, arguments)])
        with pytest.raises(SystemExit) as end:
            cli.main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=end.value.code, out=out, err=err)

    return run
