"""`jumpflow sample`"""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Argument, Option

from jumpflow import output
from jumpflow.cli.options import LOCAL_OR_SERVED, ApiKey, Device, Url, check_place
from jumpflow.embedded import EMBEDDED
from jumpflow.models.errors import InputError
from jumpflow.schemas import ModelsReply, SampleReply, SampleRequest

if TYPE_CHECKING:
    from jumpflow.service.service import Service

MASKED = "·"


def described(field: str, *flags: str) -> typer.models.OptionInfo:
    option: typer.models.OptionInfo = Option(*flags, help=SampleRequest.model_fields[field].description)
    return option


def sample(
    checkpoint: Annotated[Path | None, Argument(help=f"{LOCAL_OR_SERVED} Absent: the first.")] = None,
    n: Annotated[int, Option("-n", "--n", max=10**7, help="How many samples.")] = 1,
    steps: Annotated[int | None, described("steps")] = None,
    seed: Annotated[int | None, described("seed")] = None,
    length: Annotated[int | None, described("length")] = None,
    temperature: Annotated[float, described("temperature")] = 1.0,
    top_p: Annotated[float, described("top_p")] = 1.0,
    loglik: Annotated[bool, described("loglik", "--loglik")] = False,
    method: Annotated[Literal["dfm", "flow"], described("method")] = "dfm",
    corrector: Annotated[float, described("corrector")] = 0.0,
    order: Annotated[Literal["random", "confidence"], described("order")] = "random",
    prefix: Annotated[str | None, described("prefix")] = None,
    suffix: Annotated[str | None, described("suffix")] = None,
    template: Annotated[str | None, described("template")] = None,
    blank: Annotated[str, described("blank")] = "_",
    label: Annotated[str | None, described("label")] = None,
    guidance: Annotated[float, described("guidance")] = 1.0,
    exclude: Annotated[list[str] | None, Option(help="A token never to draw. Repeat it for more.")] = None,
    unique: Annotated[bool, described("unique", "--unique")] = False,
    novel: Annotated[bool, described("novel", "--novel")] = False,
    valid_only: Annotated[bool, described("valid_only", "--valid-only")] = False,
    stream: Annotated[
        bool, Option("--stream", help="Show drafts on standard error as tokens appear.")
    ] = False,
    timeout: Annotated[float | None, Option(help="Seconds after which to give up.")] = None,
    model: Annotated[str | None, Option(help="An embedded or served model, in place of CHECKPOINT.")] = None,
    device: Device = "auto",
    url: Url = None,
    api_key: ApiKey = None,
) -> None:
    """Print samples, one a line. With --loglik, a tab and the log-likelihood follow each."""
    flags = locals()  # each field of a request is a parameter
    request = SampleRequest(
        **{name: flags[name] for name in SampleRequest.model_fields if flags[name] is not None}
    )
    check_place(url, device)
    if url is None:
        reply = from_checkpoint(request, checkpoint or Path(next(iter(EMBEDDED))), device)
    else:
        reply = from_server(request, str(checkpoint) if checkpoint else None, url, api_key)
    if seed is None:
        output.say(f"Seed {reply['seed']}")
    for each in reply["samples"]:
        print(f"{each['text']}\t{each['loglik']}" if loglik else each["text"])


def from_checkpoint(request: SampleRequest, path: Path, device: str) -> SampleReply:
    from jumpflow.service.offline import with_service

    async def work(service: "Service") -> SampleReply:
        if not request.stream:
            return await service.sample(request)
        watcher = Watcher(service.models(), request.model)
        async for event in service.stream(request):
            watcher.see(*event)
        return watcher.reply

    embedded = request.model in EMBEDDED and str(path) in EMBEDDED
    return with_service(Path(str(request.model)) if embedded else path, device, work)


def from_server(request: SampleRequest, name: str | None, url: str, api_key: str | None) -> SampleReply:
    from jumpflow.client import Client

    fields = request.model_dump(exclude_defaults=True, exclude={"stream"})
    if name and fields.setdefault("model", name) != name:
        raise InputError(
            "invalid_request", f"CHECKPOINT is {name!r} but --model is {request.model!r}; give one"
        )
    with Client(url, api_key) as client:
        if not request.stream:
            return client.sample(**fields)
        watcher = Watcher(client.models(), fields.get("model"))
        for event in client.stream(**fields):
            watcher.see(*event)
        return watcher.reply


class Watcher:
    """Shows a stream's drafts, a line each, and keeps its reply."""

    reply: SampleReply

    def __init__(self, served: ModelsReply, name: str | None) -> None:
        kind = next((model["tokens"] for model in served["models"] if name in (None, model["name"])), None)
        self.gap = " " if kind == "word" else ""

    def see(self, event: str, data: Any) -> None:
        if event == "error":
            raise InputError(data["error"]["code"], data["error"]["message"])
        if event == "done":
            self.reply = data
            return
        for draft in data["drafts"]:
            tokens = (MASKED if token is None else token for token in draft["tokens"])
            output.say(f"{draft['index']}\t{self.gap.join(tokens)}")
