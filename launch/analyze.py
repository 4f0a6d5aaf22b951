"""`analyze`: shape bias on the cue-conflict stimuli, and A-distance between domains."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path

from unstyle.core.errors import InputError
from unstyle.core.files import write_text, writing_in
from unstyle.core.places import locate
from unstyle.launch.image_files import Device, Places, decoder_on
from unstyle.launch.measuring import Sides, measure, sides_of
from unstyle.launch.stimuli import Stimuli
from unstyle.launch.subjects import Subject, find_subjects
from unstyle.monitoring.report.analysis import Analysis
from unstyle.monitoring.report.analysis_page import render_analysis
from unstyle.shards.cropper import Cropper
from unstyle.shards.dataset import ShardSet

_CACHE_BYTES = 2 * 10**9  # of crops, which serve every model of the same preprocessing


def analyze(
    models: Places,
    *,
    data: str | Path | None = None,
    stimuli: str | Path | None = None,
    out: str | Path | None = None,
    seed: int = 0,
    device: Device = "auto",
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> Analysis:
    """Measure shape bias and A-distance, and write them as an HTML page and as CSV.

    Args:
        models: Runs, folders of runs, sweeps, exported safetensors, or names of ImageNet backbones.
        data: The shards that the runs trained on; by default, where each run found them.
        stimuli: The cue-conflict stimuli. Without them, only the distance to targets is measured.
        out: Where to write; by default `analysis`, inside the folder if just one is given.
        seed: Draws the images and the SVM's folds.
        on_progress: Called with how many models are done, of how many.
    """
    given = [models] if isinstance(models, str | Path) else list(models)
    if not given:
        raise InputError("there is nothing to analyze; give a run, a sweep or a backbone")
    if not 0 <= seed < 2**32:
        raise InputError(f"the seed cannot be {seed}; give one from 0 to {2**32 - 1}")
    notes: list[str] = []
    subjects = find_subjects(given, notes)
    work = list(zip(subjects, _sides(subjects, data, seed), strict=True))
    if stimuli is None:
        idle = [own.origin for own, sides in work if sides is None or sides.target is None]
        if len(idle) == len(work):
            raise InputError(f"{idle[0].label} has no target domain to compare; give --stimuli")
        notes += [f"Left out {own.label} where it has no target: give --stimuli." for own in idle]
        work = [(own, sides) for own, sides in work if own.origin not in idle]
    cue_images = None if stimuli is None else Stimuli(Path(stimuli).expanduser())
    cropper = Cropper(decoder_on(device), _CACHE_BYTES)

    first = locate(given[0])
    is_one_folder = len(given) == 1 and subjects[0].config is not None
    folder = locate(out or (first / "analysis" if is_one_folder else "analysis"))
    with writing_in(folder):
        pass  # a refusal comes before the work

    measurements = []
    for done, (subject, sides) in enumerate(work):
        on_progress(done, len(work))
        measurements.append(measure(subject, sides, cue_images, cropper, seed, notes))
    on_progress(len(work), len(work))
    analysis = Analysis(measurements, list(dict.fromkeys(notes)), folder)
    title = f"Analysis of {first.name if len(given) == 1 else f'{len(work)} models'}"
    with writing_in(folder):
        write_text(folder / "analysis.csv", analysis.csv())
        write_text(analysis.page, render_analysis(title, analysis))
    return analysis


def _sides(
    subjects: Sequence[Subject], data: str | Path | None, seed: int
) -> Iterator[Sides | None]:
    shards_at = cache(ShardSet)
    for subject in subjects:
        if (config := subject.config) is None:
            yield None
            continue
        run, place = subject.origin.place, locate(data or config["data"]["path"])
        if not (data or place.exists()):
            raise InputError(f"the data of {run} is no longer at {place}; give --data")
        shards = shards_at(place)
        # Only there is it known which images the model has not trained on.
        if shards.manifest.fingerprint != config["data"]["fingerprint"]:
            raise InputError(f"{run} was trained on other data than {place}; give its own")
        yield sides_of(config, shards, seed)
