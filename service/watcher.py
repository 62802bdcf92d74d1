"""Following the served files, and swapping models while requests go on."""

import asyncio
import gc
import logging
from pathlib import Path

import torch

from jumpflow.service.catalog import Catalog, Stamp, load
from jumpflow.service.served import Served
from jumpflow.service.service import Service

log = logging.getLogger("jumpflow")


class Watcher:
    """It polls: change events miss network mounts, and links that are swapped further up a path."""

    def __init__(self, service: Service, catalog: Catalog) -> None:
        self.service, self.catalog = service, catalog
        self.stamps: dict[Path, Stamp] = {}
        self.retired: list[Served] = []  # until their last requests end
        service.metrics.bad_checkpoints.set_function(lambda: len(catalog.bad))

    async def run(self) -> None:
        while seconds := self.service.settings.watch_seconds:
            await asyncio.sleep(seconds)
            try:
                await self.look()
            except Exception:
                log.exception("The served files could not be looked at.")

    async def look(self) -> None:
        """Act on each change that has held still since the last look. A copy under way has not."""
        before, self.stamps = self.stamps, await asyncio.to_thread(self.catalog.scan)
        for file, stamp in self.stamps.items():
            if stamp == before.get(file) and stamp != self.catalog.tried.get(file, ()):
                await self._load(file, stamp) if stamp else self._remove(file)
        await self._free()

    async def _load(self, file: Path, stamp: Stamp) -> None:
        service, catalog = self.service, self.catalog
        catalog.tried[file] = stamp
        # A GPU and the compiler belong to the engine's thread. Otherwise passes go on during the loading.
        aside = service.device.type == "cpu" and not service.settings.compile
        try:
            if not catalog.is_source(file):
                return
            new = await (asyncio.to_thread if aside else service.engine.call)(lambda: self._build(file))
            if new:
                await service.engine.call(lambda: service.prepare(new))
                self._swap(file.stem, new)
        except Exception as error:
            catalog.report(file, error)
            service.metrics.reloads.labels("failed").inc()
        else:
            catalog.sources[file.stem] = file
            catalog.bad.discard(file)

    def _build(self, file: Path) -> Served | None:
        """None if these very bytes are being served."""
        service = self.service
        model, old = load(file, service.device), service.served.get(file.stem)
        if old and old.model.revision == model.revision:
            return None
        return Served(model, service.device, service.threads, service.settings)

    def _remove(self, file: Path) -> None:
        if not self.catalog.forget(file):
            return
        if file.stem == self.service.find(None).model.name:
            # Requests that name no model must never be answered by a different one.
            log.warning("The default model's file is gone.", extra={"fields": {"file": str(file)}})
        else:
            self._swap(file.stem, None)

    def _swap(self, name: str, new: Served | None) -> None:
        served = self.service.served
        self.retired += [served[name]] if name in served else []
        self.service.offer({key: each for key, each in (served | {name: new}).items() if each})
        outcome = "loaded" if new else "removed"
        self.service.metrics.reloads.labels(outcome).inc()
        fields = {"model": name, "revision": new and new.model.revision}
        log.info("A model is %s.", outcome, extra={"fields": fields})

    async def _free(self) -> None:
        in_use, held = {ticket.served for ticket in self.service.tickets}, len(self.retired)
        self.retired = [served for served in self.retired if served in in_use]
        if len(self.retired) < held:
            await self.service.engine.call(free_memory)


def free_memory() -> None:
    gc.collect()  # a model's parts may refer to each other
    torch.cuda.empty_cache()
