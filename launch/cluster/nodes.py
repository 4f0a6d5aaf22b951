"""Which nodes can take part, and whether a demand fits on them."""

import logging
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import unstyle
from unstyle.core.errors import InputError, first_line
from unstyle.launch.cluster.messages import Demand, Mission

log = logging.getLogger(__name__)

_SURVEY_SECONDS = 60


@dataclass(frozen=True)
class Node:
    id: str
    address: str
    cpus: float
    gpus: float


@dataclass(frozen=True)
class Allotment:
    """How a run's workers are to be placed."""

    workers: int
    cpus: float  # of each
    gpus: float
    seats: dict[str, int]  # for how many each node has room

    @property
    def slots(self) -> int:
        return sum(self.seats.values()) // self.workers

    @property
    def threads(self) -> int:
        return max(1, int(self.cpus))

    @property
    def resources(self) -> dict[str, float]:
        return {"CPU": self.cpus} | ({"GPU": self.gpus} if self.gpus else {})


def on_nodes(ids: Iterable[str]) -> dict[str, str]:
    return {"ray.io/node-id": f"in({','.join(ids)})"}


def survey(mission: Mission) -> list[Node]:
    """The nodes that answer now; Ray takes up to a minute to give a lost one up."""
    nodes = [
        Node(
            node["NodeID"],
            node["NodeManagerAddress"],
            node["Resources"]["CPU"],
            node["Resources"].get("GPU", 0),
        )
        for node in ray.nodes()
        if node["Alive"] and node["Resources"].get("CPU")
    ]
    if mission.address is None:
        return nodes
    files = [str(path) for path in mission.demand.shared if isinstance(path, Path)]
    asked = {
        ray.remote(_look)
        .options(
            num_cpus=0,
            max_retries=0,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False),
        )
        .remote(files): node
        for node in nodes
    }
    ray.wait(list(asked), num_returns=len(asked), timeout=_SURVEY_SECONDS)
    return [node for answer, node in asked.items() if _is_fit(node, answer)]


def allot(nodes: Sequence[Node], demand: Demand, *, may_shrink: bool) -> Allotment:
    with_gpus = [node for node in nodes if node.gpus]
    on_gpus = demand.device == "cuda" or (demand.device == "auto" and bool(with_gpus))
    nodes, gpus = (with_gpus, demand.gpus) if on_gpus else (nodes, 0.0)
    counts = demand.worker_counts or [max(1, len(nodes))]
    for workers in counts if may_shrink else counts[:1]:
        cpus = demand.cpus or (
            1 if demand.is_one_of_many and not gpus else _fair_share(nodes, workers, gpus)
        )
        seats = {node.id: _seats(node, cpus, gpus) for node in nodes}
        if not demand.worker_counts:
            seats = {node: min(1, room) for node, room in seats.items()}
        if sum(seats.values()) >= workers:
            return Allotment(workers, cpus, gpus, {node: n for node, n in seats.items() if n})
    each = f"{gpus:g} GPU" if on_gpus else f"{cpus:g} CPU"
    raise InputError(
        f"{workers} workers need {each} each, and the nodes that are up have room for "
        f"{sum(seats.values())}; ask for fewer workers, or add nodes"
    )


def _fair_share(nodes: Sequence[Node], workers: int, gpus: float) -> float:
    """The most CPUs that every worker can have."""
    if gpus:
        share = min((node.cpus / node.gpus for node in nodes), default=1) * gpus
        return math.floor(share) or math.floor(100 * share) / 100
    most = int(max((node.cpus for node in nodes), default=1))
    fitting = (n for n in range(most, 0, -1) if sum(node.cpus // n for node in nodes) >= workers)
    return next(fitting, 1)


def _seats(node: Node, cpus: float, gpus: float) -> int:
    by_cpus = int(node.cpus / cpus + 1e-6)
    return min(by_cpus, int(node.gpus) * int(1 / gpus + 1e-6)) if gpus else by_cpus


def _look(files: list[str]) -> tuple[str, list[str]]:
    return unstyle.__version__, [name for name in files if not Path(name).exists()]


def _is_fit(node: Node, answer: "ray.ObjectRef") -> bool:
    try:
        version, unseen = ray.get(answer, timeout=0)
    except ray.exceptions.RayTaskError as error:
        raise InputError(
            f"unstyle does not run on the node {node.address} ({first_line(error.cause)}); "
            "install it where Ray runs"
        ) from error
    except ray.exceptions.RayError:
        log.warning("Leaving out the node %s, which does not answer", node.address)
        return False
    if version != unstyle.__version__:
        raise InputError(
            f"the node {node.address} has unstyle {version}; install {unstyle.__version__} there"
        )
    if unseen:
        raise InputError(
            f"the node {node.address} does not see {unseen[0]}; "
            "use a file system that all nodes share, or an object store"
        )
    return True
