"""Scoring a list of any length, in requests that the server takes."""

import json
from collections import deque
from collections.abc import Iterator, Mapping, Sequence

from jumpflow.calls import Call, Caller, body_of
from jumpflow.errors import ServiceError
from jumpflow.fields import LoglikFields
from jumpflow.schemas import LoglikReply

DRAWS = 64  # the server's default
SEEDS = 2**64
PASSES = 3  # over the whole list, if the model keeps being replaced


def cut(texts: Sequence[str], fields: LoglikFields, limits: Mapping[str, int]) -> Iterator[range]:
    """Runs of texts within the limits, unless one text alone is past them. A token is a character or more."""
    draws = (fields.get("draws") or DRAWS) if fields.get("method") == "elbo" else 1
    room = limits["max_body_bytes"] - len(body_of({**fields, "sequences": [], "seed": SEEDS}))
    start = tokens = size = 0
    for index, text in enumerate(texts):
        own_tokens, own_size = draws * len(text), len(json.dumps(text)) + 1
        tokens, size = tokens + own_tokens, size + own_size
        full = index - start == limits["max_sequences"] or tokens > limits["max_tokens"] or size > room
        if full and index > start:
            yield range(start, index)
            start, tokens, size = index, own_tokens, own_size
    yield range(start, len(texts))


def score(
    caller: Caller, texts: Sequence[str], fields: LoglikFields, limits: Mapping[str, int]
) -> Call[LoglikReply]:
    """One reply, all from one revision: scores from two cannot be compared."""
    for _ in range(PASSES):
        if whole := (yield from score_parts(caller, texts, fields, deque(cut(texts, fields, limits)))):
            return whole
    raise ServiceError(
        None, "revision_changed", "the model kept changing while the list was scored; try again"
    )


def score_parts(
    caller: Caller, texts: Sequence[str], fields: LoglikFields, parts: deque[range]
) -> Call[LoglikReply | None]:
    """None if the revision changes on the way."""
    whole: LoglikReply | None = None
    while parts:
        part, own = parts.popleft(), fields.copy()
        if whole and "seed" in whole:
            # The bound's noise goes by the seed and the place in the request. One seed would repeat it.
            own["seed"] = (whole["seed"] + part.start) % SEEDS
        try:
            reply = yield from caller.ask("loglik", {**own, "sequences": texts[part.start : part.stop]})
        except ServiceError as error:
            if error.status != 413 or not part:
                raise
            if len(part) > 1:  # a proxy's limit, or one lowered since it was read
                parts.extendleft([part[len(part) // 2 :], part[: len(part) // 2]])
                continue
            reply = yield from caller.ask("loglik", {**own, "sequences": []})
            reply["results"] = [{"loglik": None, "error": {"code": "too_large", "message": error.message}}]
        if whole is None:
            whole = reply
        elif reply["revision"] == whole["revision"]:
            whole["results"] += reply["results"]
        else:
            return None
    return whole
