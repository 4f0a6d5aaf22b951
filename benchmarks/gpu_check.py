"""The GPU tests and then the benchmark, in under eight minutes, written to one JSON file.

It needs no network and no installation, only torch, torchvision and safetensors. Whatever needs
more is run if it can be, and otherwise listed as skipped.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

_SECONDS_FOR_TESTS = 150
_SECONDS_IN_ALL = 450
_REQUIRED = ("torch", "torchvision", "safetensors")


def run_tests(selection: list[str]) -> dict[str, list[str]]:
    outcomes: dict[str, list[str]] = {"passed": [], "skipped": [], "failed": []}
    if find_spec("pytest") is None:
        return outcomes | {"skipped": ["every test: pytest is not installed"]}
    with tempfile.TemporaryDirectory() as scratch:
        report = Path(scratch, "report.xml")
        try:
            subprocess.run(
                [sys.executable, "-m", "pytest", "-q", f"--junitxml={report}", *selection],
                cwd=Path(__file__).parent.parent,
                timeout=_SECONDS_FOR_TESTS,
                check=False,
            )
            cases = ElementTree.parse(report).iter("testcase")
        except (subprocess.TimeoutExpired, FileNotFoundError):
            return outcomes | {"failed": [f"pytest wrote no report in {_SECONDS_FOR_TESTS} s"]}
    for case in cases:
        verdict = next((v for v in case if v.tag in ("skipped", "failure", "error")), None)
        if verdict is None:
            outcomes["passed"].append(case.attrib["name"])
        else:
            kind = "skipped" if verdict.tag == "skipped" else "failed"
            outcomes[kind].append(f"{case.attrib['name']}: {verdict.get('message')}")
    return outcomes


def run_benchmark(images: Path | None, deadline: float) -> dict[str, Any]:
    import torch

    from benchmarks.step import GENERATORS, HEADLINE, compare, prepared
    from unstyle.shards.decoders import choose_decoder

    if not torch.cuda.is_available():
        return {"skipped": ["the benchmark: torch finds no GPU"], "failed": []}
    possible = {
        "sagnet/unstyle-replay": None,
        "cstargan/unstyle-replay": None,
        "sagnet/unstyle-no-cache": None,
        "dir/unstyle-bank": None,
        "sagnet/unstyle-zero2": None if find_spec("deepspeed") else "DeepSpeed",
        "sagnet/unstyle-no-dali": None if choose_decoder("auto") == "dali" else "DALI",
        "sagnet/unstyle-compiled": None if find_spec("triton") else "Triton",
        "cstargan/unstyle-compiled": None if find_spec("triton") else "Triton",
    }
    names = HEADLINE + GENERATORS + [name for name, lacking in possible.items() if not lacking]
    with prepared(images) as trials:
        report = compare(trials, names, rounds=2, deadline=deadline)
    report["images"] = "given" if images else "synthetic"
    report["skipped"] += [
        f"{n}: {lacks} is not installed" for n, lacks in possible.items() if lacks
    ]
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, help="DOMAIN/CLASS/FILE; by default, synthetic")
    parser.add_argument("--out", type=Path, default=Path("gpu-check.json"))
    arguments = parser.parse_args()
    deadline = time.monotonic() + _SECONDS_IN_ALL

    report: dict[str, Any] = {"skipped": [], "failed": []}
    if lacking := [name for name in _REQUIRED if find_spec(name) is None]:
        report["failed"].append(f"nothing can run without {', '.join(lacking)}")
    else:
        report["tests"] = run_tests(["tests/gpu"])
        report["benchmark"] = run_benchmark(arguments.images, deadline)
        for kind in ("skipped", "failed"):
            report[kind] = report["tests"].pop(kind) + report["benchmark"].pop(kind)

    arguments.out.write_text(json.dumps(report, indent=1) + "\n")
    for kind in ("skipped", "failed"):
        for item in report[kind]:
            print(f"{kind}: {item}")
    print(f"Wrote {arguments.out}")
    sys.exit(1 if report["failed"] else 0)


if __name__ == "__main__":
    main()
