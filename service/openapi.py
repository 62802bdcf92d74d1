"""The OpenAPI document. The routes read their own bodies, so FastAPI cannot work most of it out."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import TypeAdapter

from jumpflow.schemas import ErrorReply, LoglikRequest, SampleRequest, Step
from jumpflow.service.middleware import OPEN_ROUTES
from jumpflow.service.service import Service

SCHEMAS = "#/components/schemas/"
MEANINGS = {
    400: "The body is not JSON in UTF-8, or is nested too deeply.",
    401: "The key is missing or wrong.",
    404: "No model of that name is served.",
    408: "The body came too slowly.",
    413: "The request is past a limit on its size.",
    422: "A field is wrong, or the model cannot do what is asked.",
    429: "The queue is full.",
    500: "This request failed, and no other did.",
    503: "The server is warming up, stopping or broken.",
    504: "The deadline passed, and the work was stopped.",
}
HEADERS = {
    401: {"WWW-Authenticate": {"required": True, "schema": {"type": "string"}}},
    429: {"Retry-After": {"required": True, "description": "Seconds.", "schema": {"type": "integer"}}},
}
HEADERS[503] = HEADERS[429]
EVENTS = {"step": "Step", "done": "SampleReply", "error": "ErrorReply"}
STREAM = (
    'The samples. With "stream": true, server-sent events instead: any number of `step`, then one `done` or '
    "one `error`. The stream's schema is that of one event, whose data is JSON."
)


def document(app: FastAPI, service: Service) -> dict[str, Any]:
    """Made afresh each time, since the examples name the models being served."""
    whole = get_openapi(title=app.title, version=app.version, routes=app.routes)
    schemas = whole["components"]["schemas"]
    for kind in Step, ErrorReply, SampleRequest, LoglikRequest:
        schema = TypeAdapter(kind).json_schema(ref_template=SCHEMAS + "{model}")
        schemas |= schema.pop("$defs", {}) | {kind.__name__: schema}
    operations = {route: each for route, methods in whole["paths"].items() for each in methods.values()}
    for route, (name, example) in bodies(service).items():
        content = {"application/json": {"schema": {"$ref": SCHEMAS + name}, "example": example}}
        operations[route]["requestBody"] = {"required": route == "/loglik", "content": content}
        operations[route]["responses"] |= errors(*(status for status in MEANINGS if status != 401))
    for route in "/health", "/ready":
        operations[route]["responses"] |= errors(503)
    samples = operations["/sample"]["responses"]["200"]
    samples["description"] = STREAM
    samples["content"]["text/event-stream"] = {"schema": {"oneOf": [event(name) for name in EVENTS]}}
    if service.settings.api_key:
        whole["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
        for route in operations.keys() - OPEN_ROUTES:
            operations[route]["security"] = [{"key": []}]
            operations[route]["responses"] |= errors(401)
    return whole


def errors(*statuses: int) -> dict[str, Any]:
    content = {"application/json": {"schema": {"$ref": SCHEMAS + "ErrorReply"}}}
    return {
        str(status): {"description": MEANINGS[status], "headers": HEADERS.get(status, {}), "content": content}
        for status in statuses
    }


def event(name: str) -> dict[str, Any]:
    data = {"contentMediaType": "application/json", "contentSchema": {"$ref": SCHEMAS + EVENTS[name]}}
    properties = {"event": {"const": name}, "data": {"type": "string", **data}}
    return {"type": "object", "required": list(properties), "properties": properties}


def bodies(service: Service) -> dict[str, tuple[str, dict[str, Any]]]:
    """For each route that takes a body, its schema's name and an example that works here."""
    models = [served.model for served in service.served.values()]
    sampling = next((model for model in models if model.denoiser), models[0])
    scoring = next((model for model in models if model.flow), models[0])
    text = "".join(scoring.tokenizer.vocabulary[: min(4, scoring.max_length)])
    samples = min(5, service.limits.max_samples)
    return {
        "/sample": ("SampleRequest", {"model": sampling.name, "n": samples, "seed": 7}),
        "/loglik": ("LoglikRequest", {"model": scoring.name, "sequences": [text], "per_token": True}),
    }
