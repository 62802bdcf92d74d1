"""The command line. Each command imports torch only when it runs, so that `--help` is quick."""

import io
import sys

import typer
from pydantic import ValidationError

from jumpflow.cli import evaluate, sample, score, serve, train
from jumpflow.errors import ServiceError
from jumpflow.models.errors import InputError
from jumpflow.schemas import explain

app = typer.Typer(
    help="Train on a file of sequences; serve samples and exact likelihoods over HTTP.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(train.train)
app.command(context_settings={"auto_envvar_prefix": "JUMPFLOW"})(serve.serve)
app.command()(sample.sample)
app.command()(score.score)
app.command("eval")(evaluate.evaluate)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # as files are read, whatever the locale
    try:
        app(prog_name="jumpflow")
    except (InputError, ServiceError) as error:
        sys.exit(f"Error: {error.message}")
    except ValidationError as error:
        sys.exit(f"Error: {explain(error)[1]}")
