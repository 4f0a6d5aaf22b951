"""The manual's examples as they are written, on a stand-in for PACS, with training cut short."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

import unstyle
from tests.object_store import ObjectStore
from tests.support import succeed
from unstyle.launch import request as planning
from unstyle.launch.cli import app

ROOT = Path(__file__).parent.parent
PAGES = "data settings models generators methods adaptation python architecture"
PAGES += " sweeps monitoring storage"
# A synopsis, or what needs a cluster or hours.
NOT_RUN = re.compile(r"\b(METHOD|RUN|MODEL|FILE|DIR)\b|sweeps/|--address")
SHORT = {"steps": 2, "batch_size": 6, "image_size": 16, "backbone": "resnet18"}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def commands(page):
    for line in "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines():
        line = re.sub(r"\[.*?\]", "", line)
        if line.startswith("unstyle ") and not NOT_RUN.search(line.partition("#")[0]):
            yield shlex.split(line, comments=True)[1:]


@pytest.fixture(scope="module")
def home(images, tmp_path_factory):
    """What the pages take a reader to have, with weights that stand in for ImageNet's."""
    folder = tmp_path_factory.mktemp("home")
    (folder / "LISTS").mkdir()
    rows = ["path,y,camera"]
    for name, own in zip(
        ["art", "cartoon", "photo", "sketch"], sorted(images.iterdir()), strict=True
    ):
        domain = shutil.copytree(own, folder / "PACS" / name)
        (domain / "circle").rename(domain / "dog")
        files = [str(path.relative_to(domain.parent)) for path in sorted(domain.glob("*/*"))]
        (folder / f"LISTS/{name}_train.txt").write_text("\n".join(files))
        rows += [f"PACS/{file},{number // 10},{name}" for number, file in enumerate(files)]
    (folder / "photos.csv").write_text("\n".join(rows))
    (folder / "names.txt").write_text("dog\nsquare\nstar\ntriangle\n")
    for name in ("my-drawings", "photos", "more-photos"):
        shutil.copytree(folder / "PACS/photo/dog", folder / name)
    for name in ("photo.jpg", "comic.png"):
        shutil.copy(folder / "photos/0000.png", folder / name)
    return folder


@pytest.fixture
def reader(home, tmp_path, monkeypatch):
    import torchvision
    from safetensors.torch import save_file

    monkeypatch.chdir(shutil.copytree(home, tmp_path / "home"))
    save_file(torchvision.models.resnet18().state_dict(), tmp_path / "imagenet.safetensors")
    monkeypatch.setattr(
        "unstyle.core.networks.weights._download", lambda _: tmp_path / "imagenet.safetensors"
    )
    resolve = planning.resolve_settings

    def shortened(method, protocol, file, given, sources):
        own = SHORT | ({"method.width": 2} if method == "cstargan" else {})
        if "seed" in given and "weights" not in given:  # a sweep's processes would download them
            own |= {"weights": str(tmp_path / "imagenet.safetensors")}
        if method == "dir" and "method.generator" not in given:
            own |= {f"generator.{key}": value for key, value in SHORT.items()}
            own |= {"generator.method.width": 2}
        return resolve(method, protocol, file, {**given, **own}, sources)

    monkeypatch.setattr(planning, "resolve_settings", shortened)


@pytest.fixture
def bucket(tmp_path_factory, tmp_path, monkeypatch):
    from s3fs import S3FileSystem

    server = ObjectStore(tmp_path_factory.mktemp("store"))
    for name, value in (server.environment | {"UNSTYLE_CACHE": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    S3FileSystem.clear_instance_cache()  # a client keeps the first server that it was told of
    try:
        server.start()
        yield
    finally:
        server.kill()
        S3FileSystem.clear_instance_cache()


def install_the_example_method(page, monkeypatch):
    Path("mine").mkdir()
    Path("mine/smoothed.py").write_text(*blocks(page, "python"))
    Path("mine/pyproject.toml").write_text(*blocks(page, "toml"))
    pip = "pip install --quiet --no-index --no-build-isolation --target site ./mine"
    succeed([sys.executable, "-m", *pip.split()])
    monkeypatch.syspath_prepend(Path("site").absolute())


@pytest.mark.usefixtures("reader")
@pytest.mark.parametrize("name", ["../README", *PAGES.split()])
def test_a_page_works_as_written(name, monkeypatch, request):
    page = ROOT / f"docs/{name}.md"
    if not re.search(r"pack.*shards/pacs", page.read_text()):
        unstyle.pack("PACS", "shards/pacs")
    if name == "models":
        unstyle.train("erm", data="shards/pacs", target="sketch", out="runs/sketch")
    if name == "architecture":
        install_the_example_method(page, monkeypatch)
    if name == "storage":
        request.getfixturevalue("bucket")
    for text in blocks(page, "yaml"):
        if named := re.match(r"# (\S+):", text):
            Path(named[1]).write_text(text)

    examples = [*commands(page), *blocks(page, "python")]
    assert examples
    for example in examples:
        if isinstance(example, str):
            exec(example, {"__name__": __name__})
        else:
            result = CliRunner().invoke(app, example, catch_exceptions=False)
            assert result.exit_code == 0, (example, result.output)


def test_a_notebook_can_complete_the_names_of_the_functions():
    documented = re.findall(r"^\| `(\w+)\(", (ROOT / "docs/python.md").read_text(), re.M)
    assert {name for name in dir(unstyle) if re.fullmatch("[a-z][a-z_]*", name)} == {*documented}


def test_every_link_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {"", *(re.sub(r"[^\w -]", "", own.lower()).replace(" ", "-") for own in titles)}

    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            other = page.parent / file if file else page
            assert other.exists(), (page.name, file)
            assert not anchor or anchor in anchors(other), (page.name, file, anchor)


def test_the_wheel_holds_every_file_of_the_package(tmp_path):
    parts = ["core", "launch", "monitoring", "shards"]
    for name in [*parts, "unstyle"]:
        shutil.copytree(ROOT / name, tmp_path / "source" / name, symlinks=True)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, tmp_path / "source")
    pip = "pip install --quiet --no-index --no-deps --no-build-isolation --target site ./source"
    succeed([sys.executable, "-m", *pip.split()], cwd=tmp_path)

    def files(root):
        found = (path for name in parts for path in (root / name).rglob("*") if path.is_file())
        return {path.relative_to(root) for path in found if path.suffix != ".pyc"}

    assert files(tmp_path / "site/unstyle") == files(ROOT)
    assert not (tmp_path / "site/core").exists()
