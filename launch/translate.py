"""`translate`: a generator's pictures of users' images."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor

from unstyle.core.errors import InputError, unknown
from unstyle.core.files import atomic, writing_in
from unstyle.core.generator import Generator
from unstyle.core.networks.stargan import Translator, to_signed
from unstyle.core.places import local_path, locate
from unstyle.launch.image_files import Device, Places, file_batches, image_paths, tuned
from unstyle.launch.names import listed
from unstyle.launch.rendering import Pixels, to_pixels, wished_styles
from unstyle.launch.run_folder import model_file


@dataclass(frozen=True)
class Translation:
    """The file written for each domain, or why the image could not be read."""

    path: Path
    files: dict[str, Path] = field(default_factory=dict)
    error: str | None = None


def translate(
    run: str | Path,
    images: Places,
    *,
    out: str | Path = "translations",
    to: str | Sequence[str] | None = None,
    reference: str | Path | None = None,
    seed: int = 0,
    device: Device = "auto",
) -> list[Translation]:
    """Translate image files, and the images under folders, into `out/DOMAIN/NAME.png`.

    Args:
        run: A finished generator's run folder, or its model.safetensors.
        to: The domains to translate into; by default, all that the generator knows.
        reference: An image whose style to take. `to` must then name its domain alone.
        seed: Without a reference, seeds a random style for each image and domain.
    """
    generator = Generator.load(model_file(locate(run)))
    names = list(dict.fromkeys(listed(to) or generator.domains))
    if strangers := [name for name in names if name not in generator.domains]:
        raise unknown("domain", strangers[0], generator.domains)
    if reference is not None and len(names) != 1:
        raise InputError("a reference is read as an image of one domain; name it with --to")
    if seed < 0:
        raise InputError(f"--seed cannot be {seed}; give 0 or more")
    domains = [generator.domains.index(name) for name in names]
    paths = image_paths(images)
    destinations = _destinations(paths, local_path(out), names)

    chosen = tuned(device)
    translator = generator.translator(chosen)
    style = reference and _style_of(Path(reference), domains[0], generator, translator, chosen)

    def pictures() -> Iterator[tuple[Path, str | None, Sequence[Pixels]]]:
        done = 0
        for batch in file_batches(paths, chosen, generator.preprocessing):
            made: Iterator[Sequence[Pixels]] = iter(())
            if batch.images is not None:
                numbers = range(done, done := done + len(batch.images))
                if isinstance(style, Tensor):
                    styles = style.expand(1, len(numbers), -1)
                else:
                    wishes = [[(own, [seed, own, n]) for own in domains] for n in numbers]
                    styles = wished_styles(translator, wishes)
                made = iter(to_pixels(translator(to_signed(batch.images), styles).transpose(0, 1)))
            yield from ((path, error, [] if error else next(made)) for path, error in batch.errors)

    results = []
    for path, error, made in pictures():
        files = {} if error else destinations[path]
        for file, pixels in zip(files.values(), made, strict=True):
            _write(file, pixels)
        results.append(Translation(path, files, error))
    return results


def _destinations(paths: list[Path], out: Path, names: list[str]) -> dict[Path, dict[str, Path]]:
    """Images keep their places under the folder that they share, and no file is replaced."""
    whole = {path: Path(os.path.normpath(path.absolute())) for path in paths}
    shared = os.path.commonpath([path.parent for path in whole.values()])
    destinations: dict[Path, dict[str, Path]] = {}
    owners: dict[Path, Path] = {}
    for path, full in whole.items():
        relative = full.relative_to(shared).with_suffix(".png")
        if owners.setdefault(relative, full) != full:
            relative = relative.with_name(f"{full.name}.png")
        destinations[path] = {name: out / name / relative for name in names}
        if taken := next(filter(Path.exists, destinations[path].values()), None):
            raise InputError(f"{taken} exists; delete it or choose another --out")
    return destinations


def _style_of(
    path: Path, domain: int, generator: Generator, translator: Translator, device: torch.device
) -> Tensor:
    [batch] = file_batches([path], device, generator.preprocessing)
    if batch.images is None:
        raise InputError(f"the reference {path}: {batch.errors[0][1]}; give another image")
    return translator.style(to_signed(batch.images), torch.tensor([domain], device=device))


def _write(file: Path, pixels: Pixels) -> None:
    with writing_in(file.parent), atomic(file) as partial:
        Image.fromarray(pixels).save(partial, "PNG", compress_level=1)
