"""The command line. Commands import NumPy and the models only when they run, so that help is quick."""

from typing import Annotated

import typer

import viewtrace
from viewtrace.cli.demo import demo
from viewtrace.cli.discover import discover
from viewtrace.cli.evaluate import evaluate
from viewtrace.cli.explain import explain
from viewtrace.cli.export import export
from viewtrace.cli.learn import learn
from viewtrace.cli.manage import forget, info, relabel, remove, rename
from viewtrace.cli.merge import merge
from viewtrace.cli.recognize import recognize
from viewtrace.cli.reproduce import reproduce
from viewtrace.cli.serve import serve
from viewtrace.cli.studio import studio
from viewtrace.cli.sweep import sweep
from viewtrace.cli.terminal import wrap_command

app = typer.Typer(
    help="Show it an object turning for a few seconds, and it recognises that object from then on.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    demo,
    studio,
    learn,
    discover,
    recognize,
    evaluate,
    explain,
    serve,
    info,
    forget,
    rename,
    export,
    remove,
    relabel,
    merge,
    sweep,
    reproduce,
):
    app.command()(wrap_command(command))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(viewtrace.__version__)
        raise typer.Exit


@app.callback()
def _parse_global_options(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


def main() -> None:
    app(prog_name="viewtrace")
