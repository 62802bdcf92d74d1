"""A request for samples, checked against its model and resolved into the sampler's terms."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from jumpflow.models.errors import InputError
from jumpflow.models.model import Model
from jumpflow.models.runs import Options
from jumpflow.models.sequences import Ints
from jumpflow.models.steering import Barred
from jumpflow.models.tokenizer import BLANK
from jumpflow.schemas import SampleRequest
from jumpflow.service.checks import check_limit, given_or_random, refuse, refuse_unused
from jumpflow.service.settings import Limits


@dataclass(frozen=True)
class Order:
    method: str
    seed: int
    options: Options
    length: int | None
    label: int | None  # what the samples are conditioned on: none at guidance 0


def resolve(model: Model, request: SampleRequest, limits: Limits) -> Order:
    check_limit("n", request.n, limits.max_samples)
    check_limit("length", request.length or 1, model.max_length)
    check_combination(request)
    check_networks(model, request)
    steps, label = request.steps or model.steps, model.label_index(request.label)
    if request.method == "dfm":
        check_limit("steps", steps, limits.max_steps)
    prefix, suffix = given_tokens(model, request)
    excluded = excluded_tokens(model, request.exclude)
    options = Options(
        steps,
        request.temperature,
        request.top_p,
        request.corrector,
        request.order == "confidence",
        request.guidance or 1.0,
        [max(token, BLANK) for token in prefix],
        suffix,
        excluded,
        barred_tokens(model, prefix, excluded),
    )
    length = request.length if request.template is None else len(prefix)
    return Order(
        request.method, given_or_random(request.seed), options, length, label if request.guidance else None
    )


def check_combination(request: SampleRequest) -> None:
    if request.template is None:
        refuse(request, "needs a template", "blank")
    else:
        refuse(
            request, "cannot go with a template, which fixes the whole shape", "prefix", "suffix", "length"
        )
    if request.label is None:
        refuse(request, "needs a label", "guidance")
    if request.stream:
        refuse(
            request,
            "cannot go with stream, since it discards finished samples",
            "unique",
            "novel",
            "valid_only",
        )


def check_networks(model: Model, request: SampleRequest) -> None:
    if request.loglik:
        model.need_flow()
    if request.method == "flow":
        flow = model.need_flow()
        refuse_unused(request, "flow", "steps", "corrector", "order", "suffix", "template", "guidance")
        if flow.layers:
            refuse(request, f"the flow of {model.name!r} draws latent tokens, under layers", "exclude")
        if not flow.left_to_right:
            refuse(request, f"the flow of {model.name!r} does not draw from left to right", "prefix")
    elif model.need_denoiser().source != "mask":
        refuse(request, f'"confidence" needs the mask source, unlike {model.name!r}', "order")
    if model.fingerprints is None:
        refuse(request, f"model {model.name!r} was trained without --fingerprints", "novel")
    if request.valid_only and not model.tokenizer.checks_validity:
        model.tokenizer.is_valid("")  # it raises, with the cause


def tokens_of(field: str, text: str | None, longest: int, encode: Callable[[str], list[int]]) -> list[int]:
    if not text:
        return []
    check_limit(f"{field} (its characters)", len(text), longest)
    try:
        return encode(text)
    except InputError as error:
        raise InputError(error.code, f"{field}: {error.message}") from None


def given_tokens(model: Model, request: SampleRequest) -> tuple[list[int], list[int]]:
    tokenizer, longest = model.tokenizer, 64 * model.max_length
    if request.template is not None:
        tokens = tokens_of(
            "template", request.template, longest, lambda text: tokenizer.encode_template(text, request.blank)
        )
        if not tokens:
            raise InputError("empty", "template: must not be empty")
        check_limit("template (its tokens)", len(tokens), model.max_length)
        return tokens, []
    prefix = tokens_of("prefix", request.prefix, longest, tokenizer.encode_prefix)
    suffix = tokens_of("suffix", request.suffix, longest, tokenizer.encode_suffix)
    check_limit(
        "prefix and suffix (their tokens)", len(prefix) + len(suffix), request.length or model.max_length
    )
    return prefix, suffix


def excluded_tokens(model: Model, names: Sequence[str]) -> Ints | None:
    if not names:
        return None
    tokens = {
        token for name in set(names) for token in tokens_of("exclude", name, 255, model.tokenizer.ids_of)
    }
    if len(tokens) == len(model.tokenizer):
        raise InputError("invalid_request", "exclude: leaves no token to draw")
    return np.array(list(tokens), np.int64)


def barred_tokens(model: Model, prefix: Sequence[int], excluded: Ints | None) -> Barred:
    kinds = {kind: model.tokenizer.barred[kind] for kind in set(prefix) if kind < BLANK}
    if any(np.delete(tokens, [] if excluded is None else excluded).all() for tokens in kinds.values()):
        raise InputError("invalid_request", "exclude and the spaces around a blank leave no token to fill it")
    return {position: kinds[kind] for position, kind in enumerate(prefix) if kind in kinds}
