"""A user's table with scores beside each row, from a server or from a model in this process."""

import csv
import math
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from jumpflow import output
from jumpflow.models.errors import InputError
from jumpflow.schemas import LoglikReply, LoglikRequest, ModelInfo, Score
from jumpflow.training.alignment import Alignment
from jumpflow.training.labels import label_finder
from jumpflow.training.tables import Table

ROWS_AT_ONCE = 1000


@dataclass(frozen=True)
class Scoresheet:
    table: Table
    model: ModelInfo
    ask: Callable[[LoglikRequest], Awaitable[LoglikReply]]
    request: LoglikRequest  # all but the sequences
    each_label: bool
    alignment: Alignment | None

    async def write(self) -> None:
        if (self.each_label or self.table.label is not None) and not self.model["labels"]:
            flag = "--each-label" if self.each_label else "--label-column"
            raise InputError("unknown_label", f"{flag}: model {self.model['name']!r} has no labels")
        writer, count, failed = csv.writer(sys.stdout, lineterminator="\n"), 0, 0
        while rows := list(islice(self.table.rows, ROWS_AT_ONCE)):
            added = await self.cells_for(rows)
            if not count:  # only now, so that a refusal leaves the output empty
                writer.writerow(map(output.as_text, header(self.table.columns, list(added[0]))))
            for row, cells in zip(rows, added, strict=True):
                writer.writerow(map(output.as_text, [*row, *cells.values()]))
            sys.stdout.flush()
            count, failed = count + len(rows), failed + sum(bool(cells["error"]) for cells in added)
        if failed:
            output.say(f"{failed:,} of the {count:,} rows have no score; their last column says why.")

    async def cells_for(self, rows: list[list[str]]) -> list[dict[str, Any]]:
        figures = ["loglik", "length", "bits_per_token"]
        figures.append("stderr" if self.request.method == "elbo" else "percentile")
        scores = await self.scores(rows, self.request.label, self.table.label)
        added: list[dict[str, Any]] = [{name: score.get(name) for name in figures} for score in scores]
        if self.each_label:
            by_label = [await self.scores(rows, label) for label in self.model["labels"]]
            for cells, *under_each in zip(added, *by_label, strict=True):
                cells |= classified([score["loglik"] for score in under_each], self.model)
        for cells, score in zip(added, scores, strict=True):
            cells["error"] = score["error"]["message"] if "error" in score else ""
        return added

    async def scores(
        self, rows: list[list[str]], label: str | None, column: int | None = None
    ) -> list[Score]:
        """Under `label` or, given its column, each row's own. Rows of one label share a request."""
        labels = self.model["labels"]
        find = label_finder(labels, self.table.decimal_comma)
        scores: dict[int, Score] = {}
        groups: dict[str | None, dict[int, str]] = defaultdict(dict)
        for index, row in enumerate(rows):
            try:
                if column is not None:
                    if (found := find(row[column])) is None:
                        raise InputError("unknown_label", f"the model has no label {row[column][:60]!r}")
                    label = labels[found]
                text = row[self.table.sequence]
                groups[label][index] = self.alignment.in_columns(text) if self.alignment else text
            except InputError as error:
                scores[index] = {"loglik": None, "error": {"code": error.code, "message": error.message}}
        for label, texts in groups.items():
            fields = {"sequences": list(texts.values())} | ({} if label is None else {"label": label})
            reply = await self.ask(self.request.model_copy(update=fields))
            if reply["revision"] != self.model["revision"]:
                raise InputError("model_changed", "the server replaced its model while scoring; start again")
            scores |= zip(texts, reply["results"], strict=True)
        return [scores[index] for index in range(len(rows))]


def classified(logliks: Sequence[float | None], model: ModelInfo) -> dict[str, Any]:
    """Bayes' rule, with the labels' shares of the training data as the prior."""
    labels = model["labels"]
    joint = {
        label: loglik + math.log(share)
        for label, loglik, share in zip(labels, logliks, model["label_shares"], strict=True)
        if loglik is not None
    }
    best = max(joint, key=joint.__getitem__, default=None)
    odds = None if best is None else sum(math.exp(each - joint[best]) for each in joint.values())
    columns = {f"loglik_{label}": loglik for label, loglik in zip(labels, logliks, strict=True)}
    return columns | {"likeliest_label": best, "label_probability": odds and 1 / odds}


def header(theirs: Sequence[str], ours: Sequence[str]) -> list[str]:
    """The user's columns keep their names."""
    names = list(theirs)
    for name in ours:
        free = name
        while free in names:
            free = f"jumpflow_{free}"
        if free != name:
            output.say(f"The file has a column {name!r}, so the new one is {free!r}.")
        names.append(free)
    return names
