"""Grafana's JSON for a few kinds of panel, and for a dashboard of them."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

Json = dict[str, Any]

SOURCE = {"type": "prometheus", "uid": "${source}"}
COLUMNS = 24
HEIGHTS = {"stat": 4, "table": 6, "timeseries": 8, "heatmap": 8}


def panel(kind: str, title: str, about: str, queries: Mapping[str, str], how: Json, **fields: Any) -> Json:
    """`queries` maps each legend to its PromQL, and `how` is added to every one."""
    targets = [
        {"refId": chr(ord("A") + index), "expr": query, "legendFormat": legend, **how}
        for index, (legend, query) in enumerate(queries.items())
    ]
    return {
        "type": kind,
        "title": title,
        "description": about,
        "datasource": SOURCE,
        "targets": targets,
        "fieldConfig": {"defaults": fields, "overrides": []},
    }


def stat(title: str, about: str, query: str, unit: str = "none", colours: Sequence[str] = ("text",)) -> Json:
    """The first colour is for 0, and the second for 1 or more."""
    steps = [{"value": index or None, "color": colour} for index, colour in enumerate(colours)]
    thresholds = {"mode": "absolute", "steps": steps}
    return panel("stat", title, about, {title: query}, {"instant": True}, unit=unit, thresholds=thresholds)


def graph(title: str, about: str, unit: str, queries: Mapping[str, str], stacked: bool = False) -> Json:
    style = {"fillOpacity": 40 if stacked else 8, "stacking": {"mode": "normal" if stacked else "none"}}
    if unit == "percentunit":
        style["axisSoftMax"] = 1
    return panel("timeseries", title, about, queries, {"range": True}, unit=unit, min=0, custom=style)


def table(title: str, about: str, query: str) -> Json:
    """A column for each label of the query."""
    hide = {"id": "organize", "options": {"excludeByName": {"Time": True, "Value": True}}}
    how = {"instant": True, "format": "table"}
    return panel("table", title, about, {title: query}, how) | {"transformations": [hide]}


def heatmap(title: str, about: str, buckets: str) -> Json:
    return panel("heatmap", title, about, {"{{le}}": buckets}, {"range": True, "format": "heatmap"})


def dashboard(title: str, instances: str, sections: Mapping[str, Sequence[Sequence[Json]]]) -> Json:
    """Each section is a heading over lines of panels, and the panels of a line share its width."""
    placed, ids, y = [], count(1), 0
    for heading, lines in sections.items():
        for line in [{"type": "row", "title": heading, "collapsed": False, "panels": []}], *lines:
            width, height = COLUMNS // len(line), max(HEIGHTS.get(each["type"], 1) for each in line)
            for index, each in enumerate(line):
                place = {"x": index * width, "y": y, "w": width, "h": height}
                placed.append({"id": next(ids), **each, "gridPos": place})
            y += height
    source = {"type": "datasource", "name": "source", "label": "Data source", "query": "prometheus"}
    instance = {"type": "query", "name": "instance", "label": "Replica", "query": instances}
    instance_options = {"datasource": SOURCE, "refresh": 2, "multi": True, "includeAll": True}
    everything = {"allValue": ".+", "current": {"text": "All", "value": "$__all"}}
    return {
        "uid": title,
        "title": title,
        "schemaVersion": 41,
        "time": {"from": "now-1h", "to": "now"},
        "refresh": "30s",
        "graphTooltip": 1,  # one crosshair through all graphs
        "annotations": {"list": []},
        "templating": {"list": [source, {**instance, **instance_options, **everything}]},
        "panels": placed,
    }
