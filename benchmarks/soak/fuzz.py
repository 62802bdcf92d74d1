"""schemathesis over the server's own OpenAPI document. tests/test_openapi.py runs a little of this."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx
import hypothesis
import schemathesis
from schemathesis import Case, GenerationMode
from schemathesis.checks import CHECKS, load_all_checks
from schemathesis.core.failures import FailureGroup

from benchmarks.load import started
from benchmarks.soak.figure import Figure, tally

Json = dict[str, Any]

MODELS = Path(__file__).parents[2] / "tests/data"
LIMITS = {"max_samples": 8, "max_steps": 64, "max_sequences": 8, "max_tokens": 4096, "max_draws": 64}
REQUIRED = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_headers_conformance",
    "response_schema_conformance",
]


@dataclass(frozen=True)
class Trial:
    route: str
    status: int
    fault: str | None


def narrowed(document: Json, models: list[Json]) -> Json:
    """The document with requests that are likely to be accepted. Arbitrary ones seldom reach a model."""
    text = {"type": "string", "pattern": "^[abc]{0,4}$"}
    count = {"type": "integer", "minimum": 1, "maximum": 8}
    likely = {
        "model": {"enum": [model["name"] for model in models]},
        "label": {"enum": [None, *(label for model in models for label in model["labels"])]},
        "template": {"type": "string", "pattern": "^[abc_]{1,8}$"},
        "sequences": {"type": "array", "items": text, "maxItems": 8},
        "exclude": {"type": "array", "items": {"enum": [*"abc"]}, "maxItems": 3},
        "blank": {"enum": ["_", "a"]},
        **dict.fromkeys(["prefix", "suffix"], text),
        **dict.fromkeys(["n", "steps", "length", "draws"], count),
    }
    document = copy.deepcopy(document)
    for request in "SampleRequest", "LoglikRequest":
        schema = document["components"]["schemas"][request]
        schema["properties"] = {name: likely.get(name, each) for name, each in schema["properties"].items()}
        schema["maxProperties"] = 5  # most larger sets of options hold a pair that cannot work
    return document


def trial(case: Case[Any], url: str) -> Trial:
    # A 504 is the right reply to a tiny timeout, so none is sent.
    if isinstance(case.body, dict) and isinstance(timeout := case.body.get("timeout"), int | float):
        case.body["timeout"] = timeout + 60 * (timeout > 0)
    checks: list[Any] = CHECKS.get_by_names(REQUIRED)
    response, fault = case.call(url, timeout=120), None
    try:
        case.validate_response(response, checks)
    except FailureGroup as failures:
        fault = str(failures.exceptions[0])
    if b'"code":"internal"' in response.content:  # a stream's 500 comes after its status
        fault = response.text[-200:]
    return Trial(case.path, response.status_code, fault and f"{case.path} {case.body!r}: {fault}")


def draw(operation: Any, mode: GenerationMode, count: int, seed: int) -> list[Case[Any]]:
    """At most `count` cases: an operation without parameters has only one."""
    cases: list[Case[Any]] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count, deadline=None, database=None, suppress_health_check=list(hypothesis.HealthCheck)
    )
    @hypothesis.given(operation.as_strategy(mode))
    def collect(case: Case[Any]) -> None:
        cases.append(case)

    collect()
    return cases


def trials(url: str, cases: int, seed: int) -> Iterator[Trial]:
    """Of the bodies, a quarter fit the document, a quarter break it, and half fit the narrowed one."""
    load_all_checks()
    document = httpx.get(f"{url}/openapi.json", trust_env=False).json()
    models = httpx.get(f"{url}/models", trust_env=False).json()["models"]
    for source, mode, share in [
        (document, GenerationMode.POSITIVE, 4),
        (document, GenerationMode.NEGATIVE, 4),
        (narrowed(document, models), GenerationMode.POSITIVE, 2),
    ]:
        schema: Any = schemathesis.openapi.from_dict(source)
        operations = [each.ok() for each in schema.get_all_operations()]
        with_body = [each for each in operations if each.body]
        for operation in operations if mode.is_positive else with_body:
            for case in draw(operation, mode, -(-cases // share // len(with_body)), seed):
                yield trial(case, url)


def fuzz(cases: int) -> list[Figure]:
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in LIMITS.items()]
    command = ["jumpflow", "serve", MODELS, *flags, "--port"]
    with started(lambda port: [*command, port], "/ready") as server, server.awake():
        done = list(trials(server.url, cases, seed=0))
    faults = [each.fault for each in done if each.fault]
    return [
        Figure("schemathesis cases", f"{len(done):,}", f"{cases:,}", len(done) >= cases),
        Figure("Their replies", tally(each.status for each in done)),
        Figure("5xx, or outside the schema", len(faults), "0", not faults),
        *(Figure("A fault", " ".join(fault.split()), met=False) for fault in sorted(faults, key=len)[:5]),
    ]
