"""The `unstyle` command. Each command is a thin call into the function of the same name."""

import io
import json
import logging
import sys
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import unstyle
from unstyle.core.errors import InputError, UnstyleError
from unstyle.launch import tables
from unstyle.launch.protocols import GENERATOR_METHOD
from unstyle.monitoring.terminal import NoteHandler, console, counting

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Run = Annotated[Path, Argument(metavar="RUN", help="The folder of a finished run.")]
Data = Annotated[Path, Option(metavar="SHARDS", help="A folder made by `unstyle pack`.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where to compute.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"unstyle {unstyle.__version__}")
        raise typer.Exit


@app.callback()
def _program(
    _: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Train image classifiers that hold up on domains they never saw."""


@app.command()
def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where to write.")] = Path("runs/demo"),
) -> None:
    """Train ERM and SagNet on synthetic shapes, with no download."""
    tables.show_comparison(unstyle.demo(out))
    print("Accuracy in percent on synthetic shapes, one seed: this shows the pipeline at work")
    print(f"and does not rank the methods. The runs are in {out / 'erm'} and {out / 'sagnet'}.")


@app.command()
def pack(
    source: Annotated[Path, Argument(metavar="SOURCE", help="Images as DOMAIN/CLASS/FILE.")],
    shards: Annotated[Path, Argument(metavar="SHARDS", help="A new or empty folder.")],
    lists: Annotated[Path | None, Option(metavar="DIR", help="A folder of split lists.")] = None,
) -> None:
    """Check a folder of images and pack it into WebDataset shards."""
    with counting("pack") as on_progress:
        summary = unstyle.pack(source, shards, lists=lists, on_progress=on_progress)
    tables.show_summary(summary, by_class=False)


@app.command()
def inspect(
    shards: Annotated[Path, Argument(metavar="SHARDS", help="A folder made by `unstyle pack`.")],
    verify: Annotated[bool, Option("--verify", help="Check every shard's checksum.")] = False,
    as_json: Json = False,
) -> None:
    """Count the images of a packed data set."""
    summary = unstyle.inspect(shards, verify=verify)
    if as_json:
        print(json.dumps(summary, indent=1))
    else:
        tables.show_summary(summary, by_class=True)


@app.command()
def train(
    method: Annotated[str, Argument(metavar="METHOD", help="erm, sagnet, cstargan or dir.")],
    data: Data,
    target: Annotated[str, Option(metavar="DOMAIN", help="The domain to hold out and score.")],
    out: Annotated[Path, Option(metavar="RUN", help="The run folder.")],
    assignments: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=VALUE]...", help="Settings, such as steps=300 image_size=64."),
    ] = None,
    sources: Annotated[
        str | None, Option(metavar="A,B", help="Domains to train on.  [default: all the others]")
    ] = None,
    protocol: Annotated[
        str | None, Option(metavar="NAME", help="Settings to start from.  [default: the method's]")
    ] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="Settings in YAML.")] = None,
    workers: Annotated[int, Option(metavar="N", help="Processes, one for each GPU.")] = 1,
) -> None:
    """Train a method. Repeat the command to resume."""
    from unstyle.launch.layers import parse_assignments

    result = unstyle.train(
        method,
        data=data,
        target=target,
        out=out,
        sources=_names(sources),
        protocol=protocol,
        config=config,
        workers=workers,
        settings=parse_assignments(assignments or []),
    )
    if method == GENERATOR_METHOD:
        print(f"{method}: {result['images_per_second']:.1f} images/s; see {out / 'samples'}")
    else:
        tables.show_result(result)


@app.command()
def evaluate(
    run: Run,
    data: Data,
    domains: Annotated[
        str | None, Option(metavar="A,B", help="Domains to score.  [default: all]")
    ] = None,
    judge: Annotated[
        Path | None,
        Option(metavar="RUN", help="For a generator: a classifier of its translations."),
    ] = None,
    features: Annotated[
        str, Option(metavar="WEIGHTS", help="For a generator: the ResNet-18 behind KID.")
    ] = "imagenet",
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score a classifier by domain and by class, or a generator by its translations."""
    from unstyle.launch.run_config import method_of

    scores: Mapping[str, Mapping[str, Any]]
    if method_of(run) == GENERATOR_METHOD:
        if domains:
            raise InputError("a generator is scored on all of its sources; leave --domains out")
        show = partial(tables.show_translation_scores, features=features)
        scores = unstyle.evaluate_generator(
            run, data=data, judge=judge, features=features, device=device
        )
    else:
        if judge:
            raise InputError(f"{run} is no generator's run folder; leave --judge out")
        show = partial(tables.show_scores)
        scores = unstyle.evaluate(run, data=data, domains=_names(domains), device=device)
    if as_json:
        print(json.dumps(scores))
    else:
        show(scores)


@app.command()
def predict(
    run: Run,
    images: Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER...")],
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Print each image's path, class and probability."""
    unusable = []
    for prediction in unstyle.predict(run, images, device=device):
        if as_json:
            print(json.dumps(asdict(prediction), default=str))
        elif prediction.label is not None:
            probability = prediction.probabilities[prediction.label]
            print(prediction.path, prediction.label, f"{probability:.4f}", sep="\t")
        if prediction.error:
            unusable.append((prediction.path, prediction.error))
    _report_unusable(unusable)


@app.command()
def translate(
    run: Run,
    images: Annotated[list[Path], Argument(metavar="IMAGE_OR_FOLDER...")],
    out: Annotated[Path, Option(metavar="DIR", help="Where to write.")] = Path("translations"),
    to: Annotated[
        str | None, Option(metavar="A,B", help="Domains to translate into.  [default: all]")
    ] = None,
    reference: Annotated[
        Path | None, Option(metavar="IMAGE", help="An image of that domain, whose style to take.")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Seeds the random styles.")] = 0,
    device: Device = "auto",
) -> None:
    """Redraw images in the styles of a generator's domains."""
    results = unstyle.translate(
        run, images, out=out, to=_names(to), reference=reference, seed=seed, device=device
    )
    print(f"Wrote {sum(len(result.files) for result in results)} images in {out}")
    _report_unusable([(result.path, result.error) for result in results if result.error])


@app.command()
def export(
    run: Run, file: Annotated[Path, Argument(metavar="FILE", help="NAME.safetensors or NAME.onnx")]
) -> None:
    """Write a run's model for use without unstyle."""
    unstyle.export(run, file)
    print(f"Wrote {file}")


def _report_unusable(files: list[tuple[Path, str]]) -> None:
    for path, cause in files:
        console.print(f"{path}: {cause}", soft_wrap=True)
    if files:
        raise InputError(f"{len(files)} of the files could not be read; replace or remove them")


def _names(text: str | None) -> list[str] | None:
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # file names need not be valid text
    logger = logging.getLogger("unstyle")
    logger.setLevel(logging.INFO)
    logger.addHandler(NoteHandler())
    logger.propagate = False
    try:
        app(prog_name="unstyle")
    except UnstyleError as error:
        print(f"unstyle: {error}", file=sys.stderr)
        sys.exit(error.exit_status)
