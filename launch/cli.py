"""The `unstyle` command. Each command is a thin call into the function of the same name."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

import unstyle
from unstyle.core.errors import InputError
from unstyle.core.places import local_path, locate
from unstyle.launch import tables
from unstyle.launch.launchers import launched_rank
from unstyle.launch.names import listed
from unstyle.launch.program import as_program
from unstyle.launch.protocols import GENERATOR_METHOD
from unstyle.monitoring.terminal import console, counting

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

# Text, since a Path would drop one slash of s3://.
Run = Annotated[str, Argument(metavar="RUN", help="The folder of a finished run.")]
Data = Annotated[str, Option(metavar="SHARDS", help="A folder made by `unstyle pack`.")]
LocalFolder = Annotated[Path, Option(metavar="DIR", parser=local_path, help="Where to write.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Device = Annotated[Literal["auto", "cpu", "cuda"], Option(help="Where to compute.")]
Assignments = Annotated[
    list[str] | None,
    Argument(metavar="KEY=VALUE", help="Settings, such as steps=300 image_size=64."),
]
Address = Annotated[
    str | None,
    Option(metavar="WHERE", help="A Ray cluster: auto, HOST:6379, or http://HOST:8265 for a job."),
]
Detach = Annotated[bool, Option("--detach", help="Submit a Ray job, and do not wait for it.")]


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
    out: LocalFolder = Path("runs/demo"),
) -> None:
    """Train ERM and SagNet on synthetic shapes, with no download."""
    tables.show_comparison(unstyle.demo(out))
    print("Accuracy in percent on synthetic shapes, one seed: this shows the pipeline at work")
    print(f"and does not rank the methods. The runs are in {out / 'erm'} and {out / 'sagnet'}.")
    print(f"Open {out / 'report' / 'report.html'} for their curves and confusion matrices.")


@app.command()
def pack(
    source: Annotated[
        Path,
        Argument(
            metavar="SOURCE",
            help="DOMAIN/CLASS/FILE in a folder, zip or tar; CSV; Parquet; or WebDataset tars.",
        ),
    ],
    shards: Annotated[str, Argument(metavar="SHARDS", help="A new or empty folder.")],
    lists: Annotated[
        Path | None, Option(metavar="DIR", help="Split lists: a folder or zip.")
    ] = None,
    column: Annotated[
        list[str] | None,
        Option(metavar="ROLE=NAME", help="A table's column for image, label, domain or split."),
    ] = None,
    classes: Annotated[
        Path | None, Option(metavar="FILE", help="Names for a table's labels 0, 1..., one a line.")
    ] = None,
    copy: Annotated[
        bool, Option("--copy", help="Copy WebDataset images, and do not index them in place.")
    ] = False,
    max_rejected: Annotated[
        float, Option(metavar="PERCENT", help="Fail if more files, and over ten, are unusable.")
    ] = 1.0,
) -> None:
    """Check images and pack them into WebDataset shards."""
    with counting("pack") as on_progress:
        summary = unstyle.pack(
            source,
            shards,
            lists=lists,
            columns=dict(own.partition("=")[::2] for own in column or []),
            classes=classes,
            copy=copy,
            max_rejected=max_rejected,
            on_progress=on_progress,
        )
    tables.show_summary(summary, by_class=False)


@app.command()
def inspect(
    shards: Annotated[str, Argument(metavar="SHARDS", help="A folder made by `unstyle pack`.")],
    verify: Annotated[bool, Option("--verify", help="Check every shard's checksum.")] = False,
    as_json: Json = False,
) -> None:
    """Count a data set's images, duplicates and rejects."""
    summary = unstyle.inspect(shards, verify=verify)
    if as_json:
        print(json.dumps(summary, indent=1))
    else:
        tables.show_summary(summary, by_class=True)


@app.command()
def train(
    method: Annotated[str, Argument(metavar="METHOD", help="Such as erm, sagnet or dir.")],
    data: Data,
    target: Annotated[str, Option(metavar="DOMAIN", help="The domain to hold out and score.")],
    out: Annotated[str, Option(metavar="RUN", help="The run folder.")],
    assignments: Assignments = None,
    sources: Annotated[
        str | None, Option(metavar="A,B", help="Domains to train on.  [default: all the others]")
    ] = None,
    protocol: Annotated[
        str | None, Option(metavar="NAME", help="Settings to start from.  [default: the method's]")
    ] = None,
    config: Annotated[Path | None, Option(metavar="FILE", help="Settings in YAML.")] = None,
    workers: Annotated[
        int | None, Option(metavar="N", help="Processes, one for each GPU.  [default: 1]")
    ] = None,
    address: Address = None,
    detach: Detach = False,
) -> None:
    """Train a method. Repeat the command to resume."""
    from unstyle.launch.layers import parse_assignments

    request: dict[str, Any] = {
        "method": method,
        "data": data,
        "target": target,
        "out": out,
        "sources": sources,
        "protocol": protocol,
        "config": config,
        "workers": workers,
        "settings": parse_assignments(assignments or []),
    }
    if not _submitted("train", request, address, detach):
        result = unstyle.train(**request, address=address)
        if launched_rank() == 0:
            tables.show_result(result, out)


@app.command()
def sweep(
    file: Annotated[Path, Argument(metavar="FILE", help="A sweep in YAML.")],
    out: Annotated[str, Option(metavar="DIR", help="The folder of all its runs.")],
    assignments: Assignments = None,
    data: Annotated[str | None, Option(metavar="SHARDS", help="In place of the file's.")] = None,
    targets: Annotated[str | None, Option(metavar="A,B", help="Only these.")] = None,
    seeds: Annotated[str | None, Option(metavar="0,1", help="In place of the file's.")] = None,
    address: Address = None,
    detach: Detach = False,
) -> None:
    """Search settings over methods, targets and seeds. Repeat the command to go on."""
    from unstyle.launch.layers import parse_assignments

    settings = parse_assignments(assignments or [])
    request: dict[str, Any] = {"file": file, "out": out, "data": data, "settings": settings}
    request |= {"targets": listed(targets), "seeds": listed(seeds)}
    if not _submitted("sweep", request, address, detach):
        tables.show_sweep(unstyle.sweep(**request, address=address))


@app.command()
def report(
    folder: Annotated[str, Argument(metavar="DIR", help="A sweep, a run, or a folder of runs.")],
    selection: Annotated[
        Literal["source-validation", "leave-one-source-out", "oracle"] | None,
        Option(help="How to choose among a search's points.  [default: the sweep's]"),
    ] = None,
    out: Annotated[str | None, Option(metavar="DIR", help="[default: DIR/report]")] = None,
) -> None:
    """Tabulate results as HTML, Markdown, LaTeX and CSV."""
    tables.show_report(unstyle.report(folder, selection=selection, out=out))


@app.command()
def monitor(
    runs: Annotated[str, Argument(metavar="RUNS", help="The folder above the runs to watch.")],
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR", parser=local_path, help="For runs in an object store: a local folder."
        ),
    ] = None,
) -> None:
    """Set Prometheus and Grafana up to watch a folder of runs."""
    from unstyle.monitoring.watching import mirror_targets

    folder = unstyle.monitor(runs, out=out)
    print("Start both servers, and open http://127.0.0.1:3000:")
    print(f"  docker compose -f {shlex.quote(str(folder / 'compose.yaml'))} up")
    print("Or without Docker, Prometheus alone:")
    config = shlex.quote(f"--config.file={folder / 'prometheus.yml'}")
    storage = shlex.quote(f"--storage.tsdb.path={folder / 'data'}")
    print(f"  prometheus {config} {storage} --web.listen-address=127.0.0.1:9090")
    if out:
        print("Keep this command running: it copies the ranks' addresses there.", flush=True)
        mirror_targets(locate(runs), folder)


@app.command()
def doctor(
    address: Annotated[
        str | None, Option(metavar="WHERE", help="A Ray cluster: auto, or HOST:6379.")
    ] = None,
    workers: Annotated[int | None, Option(metavar="N", help="[default: one a node]")] = None,
    data: Annotated[str | None, Option(metavar="SHARDS", help="Shards to try reading.")] = None,
    out: Annotated[str | None, Option(metavar="DIR", help="A folder to try writing in.")] = None,
) -> None:
    """Check a machine or a cluster, and say what to fix."""
    findings = unstyle.doctor(address=address, workers=workers, data=data, out=out)
    if launched_rank() == 0:
        tables.show_findings(findings)
    if not all(finding.is_well for finding in findings):
        raise typer.Exit(1)


@app.command()
def evaluate(
    run: Run,
    data: Data,
    domains: Annotated[
        str | None, Option(metavar="A,B", help="Domains to score.  [default: all]")
    ] = None,
    judge: Annotated[
        str | None,
        Option(metavar="RUN", help="For a generator: a classifier of its translations."),
    ] = None,
    features: Annotated[
        str, Option(metavar="WEIGHTS", help="For a generator: the ResNet-18 behind KID.")
    ] = "imagenet",
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score a classifier, or a generator's translations."""
    from unstyle.launch.run_config import method_of

    scores: Mapping[str, Mapping[str, Any]]
    if method_of(locate(run)) == GENERATOR_METHOD:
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
        scores = unstyle.evaluate(run, data=data, domains=domains, device=device)
    if as_json:
        print(json.dumps(scores))
    else:
        show(scores)


@app.command()
def analyze(
    models: Annotated[
        list[str],
        Argument(
            metavar="MODEL...",
            help="Runs, folders of runs, sweeps, exports, or ImageNet backbones such as resnet50.",
        ),
    ],
    data: Annotated[
        str | None, Option(metavar="SHARDS", help="The runs' data.  [default: where it was]")
    ] = None,
    stimuli: Annotated[
        Path | None, Option(metavar="DIR", help="The cue-conflict images, for shape bias.")
    ] = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="[default: MODEL/analysis, or ./analysis]")
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="Draws the images and the SVM's folds.")] = 0,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Measure and plot shape bias and A-distance."""
    request: dict[str, Any] = {"data": data, "stimuli": stimuli, "out": out, "seed": seed}
    with counting("analyze") as on_progress:
        analysis = unstyle.analyze(models, **request, device=device, on_progress=on_progress)
    if as_json:
        print(json.dumps(asdict(analysis) | {"folder": str(analysis.folder)}))
    else:
        tables.show_analysis(analysis)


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
    out: LocalFolder = Path("translations"),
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
        run, images, out=out, to=to, reference=reference, seed=seed, device=device
    )
    print(f"Wrote {sum(len(result.files) for result in results)} images in {out}")
    _report_unusable([(result.path, result.error) for result in results if result.error])


@app.command()
def export(
    run: Run,
    file: Annotated[
        Path, Argument(metavar="FILE", parser=local_path, help="NAME.safetensors or NAME.onnx")
    ],
) -> None:
    """Write a run's model for use without unstyle."""
    unstyle.export(run, file)
    print(f"Wrote {file}")


def _report_unusable(files: list[tuple[Path, str]]) -> None:
    for path, cause in files:
        console.print(f"{path}: {cause}", soft_wrap=True)
    if files:
        raise InputError(f"{len(files)} of the files could not be read; replace or remove them")


def _submitted(
    command: Literal["train", "sweep"], request: dict[str, Any], address: str | None, detach: bool
) -> bool:
    """Hand the command to a cluster as a job, if that is what is asked."""
    if not (detach or "://" in (address or "")):
        return False
    if address is None:
        raise InputError("--detach needs a cluster; give --address")
    job = unstyle.submit(command, address=address, wait=not detach, **request)
    if detach:
        print(f"Submitted {job}; follow it with: ray job logs --follow --address {address} {job}")
    return True


def main() -> None:
    as_program(partial(app, prog_name="unstyle"))
