"""Served files that change under a running server."""

import asyncio
import hashlib
import json
import os
import weakref
from dataclasses import replace

import pytest
import safetensors.torch
import torch

from jumpflow.models import checkpoint
from jumpflow.models.errors import InputError
from jumpflow.schemas import SampleRequest
from jumpflow.service.catalog import Catalog
from jumpflow.service.served import Served
from jumpflow.service.watcher import Watcher
from tests.support import CPU, random_model, service_of


def save(file, steps=64):
    """Return the revision."""
    file.parent.mkdir(exist_ok=True)
    checkpoint.save(replace(random_model(flow=False), steps=steps), file)
    return hashlib.sha256(file.read_bytes()).hexdigest()[:12]


class Site:
    """A service, whose watcher looks only when it is told to."""

    def __init__(self, *paths):
        catalog = Catalog(paths)
        self.service = service_of(*catalog.load_all(CPU))
        self.watcher = Watcher(self.service, catalog)

    def run(self, story):
        async def run():
            async with self.service:
                await story(self)

        asyncio.run(run())

    async def settled(self):
        """The revisions by name, as /models and the metrics both give them."""
        await self.watcher.look(), await self.watcher.look()
        live = [(each["name"], each["revision"]) for each in self.service.models()["models"]]
        (family,) = self.service.metrics.model_info.collect()
        assert [(each.labels["model"], each.labels["revision"]) for each in family.samples] == live
        return dict(live)

    def metric(self, name, **labels):
        return self.service.metrics.registry.get_sample_value(f"jumpflow_{name}", labels)


def reports(caplog):
    return [record.fields for record in caplog.records if record.levelname == "ERROR"]


def test_a_running_request_ends_on_the_old_model_which_is_then_freed(tmp_path):
    old = save(file := tmp_path / "toy.safetensors")

    async def story(site):
        service, go_on = site.service, []
        weights = weakref.ref(service.served["toy"].model.denoiser.transformer.head)

        def hold(runs, advance=service.served["toy"].sampling.advance):
            return advance(runs) if go_on else None  # a pass that moves nothing leaves the engine free

        service.served["toy"].sampling = replace(service.served["toy"].sampling, advance=hold)
        del hold
        running = asyncio.create_task(service.sample(SampleRequest()))
        new = save(file, steps=5)
        assert (await site.settled(), running.done(), weights() is None) == ({"toy": new}, False, False)
        go_on.append(True)
        replies = await running, await service.sample(SampleRequest())
        assert [(each["revision"], each["steps"]) for each in replies] == [(old, 64), (new, 5)]
        await site.settled()
        assert (weights(), site.metric("reloads_total", outcome="loaded")) == (None, 1)

    Site(tmp_path).run(story)


def test_a_bad_file_is_reported_once_by_name_and_the_old_model_serves_on(tmp_path, caplog, monkeypatch):
    old = save(file := tmp_path / "toy.safetensors")
    whole, weights = file.read_bytes(), {"x": torch.zeros(1)}
    newer = safetensors.torch.save(weights, {"format_version": "99", "jumpflow": "{}"})
    causes = {
        whole[:-9]: "not a whole",
        safetensors.torch.save(weights): "not a jumpflow",
        newer: "format 99",
    }

    async def story(site):
        for data, cause in causes.items():
            caplog.clear()
            file.write_bytes(data)
            assert await site.settled() == await site.settled() == {"toy": old}
            (report,) = reports(caplog)
            assert (report["file"], cause in report["cause"]) == (str(file), True)
        with monkeypatch.context() as patch:
            patch.setattr(Served, "warm", lambda self: 1 / 0)
            save(file, steps=5)
            assert await site.settled() == {"toy": old}
        assert (site.metric("bad_checkpoints"), site.metric("reloads_total", outcome="failed")) == (1, 4)
        assert (await site.service.sample(SampleRequest()))["revision"] == old
        file.write_bytes(whole)
        await site.settled()
        assert site.metric("bad_checkpoints") == site.metric("reloads_total", outcome="loaded") == 0

    Site(file).run(story)


def test_a_copy_under_way_and_what_is_no_checkpoint_are_left_alone(tmp_path, caplog):
    revision = save(tmp_path / "toy.safetensors")
    whole = (tmp_path / "toy.safetensors").read_bytes()

    async def story(site):
        os.mkfifo(tmp_path / "pipe.safetensors")
        (tmp_path / ".hidden.safetensors").touch()
        for size in 10, 1000, len(whole):
            (tmp_path / "copy.safetensors").write_bytes(whole[:size])
            await site.watcher.look()
        assert (await site.settled(), reports(caplog)) == ({"toy": revision, "copy": revision}, [])
        (tmp_path / os.fsdecode(b"\xff.safetensors")).write_bytes(whole)
        assert json.dumps(await site.settled(), ensure_ascii=False).encode() and len(reports(caplog)) == 1

    Site(tmp_path).run(story)


def test_the_default_stays_the_default_and_other_models_come_and_go(tmp_path):
    save((folder := tmp_path / "models") / "m.safetensors")

    async def story(site):
        save(folder / "a.safetensors")
        assert list(await site.settled()) == ["m", "a"]
        folder.rename(tmp_path / "away")
        assert list(await site.settled()) == ["m", "a"]
        folder.mkdir()
        assert (list(await site.settled()), site.metric("reloads_total", outcome="removed")) == (["m"], 1)
        new = save(folder / "m.safetensors", steps=5)
        assert await site.settled() == {"m": new}

    Site(folder).run(story)


def test_a_name_stays_with_its_file_until_that_goes(tmp_path, caplog):
    first, second = tmp_path / "a" / "toy.safetensors", tmp_path / "b" / "toy.safetensors"
    old, other = save(second), save(first.with_stem("other"))

    async def story(site):
        new = save(first, steps=5)
        assert await site.settled() == {"toy": old, "other": other}
        assert "would both be the model 'toy'" in reports(caplog)[0]["cause"]
        second.unlink()
        await site.settled()
        assert (await site.settled(), site.metric("bad_checkpoints")) == ({"toy": new, "other": other}, 0)

    Site(second, first.parent, second.parent).run(story)


def test_swapping_a_link_to_a_folder_swaps_its_models(tmp_path):
    save(tmp_path / "1" / "toy.safetensors")
    new = save(tmp_path / "2" / "toy.safetensors", steps=5)
    (tmp_path / "live").symlink_to("1"), (tmp_path / "next").symlink_to("2")

    async def story(site):
        (tmp_path / "next").replace(tmp_path / "live")
        assert await site.settled() == {"toy": new}

    Site(tmp_path / "live").run(story)


def test_a_bad_file_stops_the_start_only_if_it_is_named_or_alone(tmp_path, caplog):
    (torn := tmp_path / "a.safetensors").touch()
    with pytest.raises(InputError, match=r"a\.safetensors"):
        Catalog([tmp_path]).load_all(CPU)
    save(tmp_path / "b.safetensors")
    assert [model.name for model in Catalog([tmp_path]).load_all(CPU)] == ["b"]
    assert [report["file"] for report in reports(caplog)] == [str(torn)]
    with pytest.raises(InputError, match=r"a\.safetensors"):
        Catalog([tmp_path, torn]).load_all(CPU)
