"""`submit`: a command as a job of a Ray cluster, which goes on when the user's process ends."""

import asyncio
import inspect
import json
import logging
import os
import shlex
import signal
import sys
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.pool import ThreadPool
from pathlib import Path
from typing import Any, Literal

import unstyle
from unstyle.core.errors import InputError, StoppedError, TrainingError, first_line
from unstyle.core.methods import BUILT_IN
from unstyle.launch.cluster.addresses import require_head
from unstyle.launch.layers import flatten, read_settings, resolve_settings
from unstyle.launch.protocols import default_protocol
from unstyle.launch.sweeps.file import amended_sweep, plain, sweep_content
from unstyle.launch.sweeps.rows import rows_of

_REQUEST = "UNSTYLE_REQUEST"
_SECONDS_TO_SAVE = "120"  # between the SIGTERM of `ray job stop` and its SIGKILL


def submit(
    command: Literal["train", "sweep"], *, address: str, wait: bool = False, **arguments: Any
) -> str:
    """Have a cluster call `train` or `sweep` with these keyword `arguments`. Returns the job's id.

    A settings file or a sweep file is read and checked here. All other paths are the cluster's.

    Args:
        address: The cluster's dashboard, as `http://HOST:8265`; on one of its nodes, also `auto`.
        wait: Whether to follow the job's output to its end.
    """
    from ray.job_submission import JobSubmissionClient

    inspect.signature(getattr(unstyle, command)).bind(**arguments)
    if command == "sweep":
        arguments["file"] = sweep_content(arguments["file"])
    if file := arguments.pop("config", None):
        arguments["settings"] = read_settings(Path(file)) | flatten(arguments.get("settings") or {})
    _check_settings(command, arguments)
    if not (is_dashboard := "://" in address):
        require_head(address)
    python = "python" if is_dashboard else shlex.quote(sys.executable)  # here is a node
    request = json.dumps([command, arguments, Path.cwd()], default=plain)
    for name in ("RAY_ADDRESS", "RAY_API_SERVER_ADDRESS"):  # Ray would prefer them to `address`
        if address != "auto" and os.environ.get(name, address) != address:
            raise InputError(f"{name} names another cluster than {address}; unset it")
    try:
        client = JobSubmissionClient(address)
        job = client.submit_job(
            entrypoint=f"exec {python} -P -m unstyle.launch.cluster.jobs",
            # In hexadecimal, since Ray expands whatever looks like a variable.
            runtime_env={
                "env_vars": {
                    _REQUEST: request.encode().hex(),
                    "RAY_JOB_STOP_WAIT_TIME_S": _SECONDS_TO_SAVE,
                }
            },
        )
    except (
        Exception
    ) as error:  # its HTTP client, its token check and Ray itself each have their own
        raise InputError(
            f"cannot submit to {address} ({first_line(error)}); "
            "give the dashboard's http://HOST:PORT, with RAY_AUTH_MODE=token and its token"
        ) from error
    if wait:
        try:
            _follow(client, job)
        except (RuntimeError, OSError) as error:
            raise TrainingError(
                f"lost sight of the job, which goes on ({first_line(error)}); "
                f"follow it with: ray job logs --follow --address {address} {job}"
            ) from error
    return job


def _check_settings(command: str, arguments: Mapping[str, Any]) -> None:
    """Nobody would see a detached job fail. Only the cluster may have another package's method."""
    if command == "sweep":
        changes = {key: arguments.get(key) for key in ("data", "targets", "seeds", "settings")}
        sweep = amended_sweep(arguments["file"], **changes)
        if all(entry.method in BUILT_IN for entry in sweep.methods):
            rows_of(sweep)
    elif (method := arguments["method"]) in BUILT_IN:
        protocol = arguments.get("protocol") or default_protocol(method)
        resolve_settings(method, protocol, None, arguments.get("settings") or {}, sources=1)


def _follow(client: Any, job: str) -> None:
    async def echo() -> None:
        async for text in client.tail_job_logs(job):
            print(text, end="", file=sys.stderr, flush=True)

    logging.getLogger(type(client).__module__).setLevel(logging.WARNING)  # it narrates its socket
    with ThreadPool(1) as pool:  # in a notebook, this thread has an event loop already
        echoing = pool.apply_async(asyncio.run, [echo()])
        try:
            echoing.get()
        except KeyboardInterrupt:
            if client.stop_job(job):
                echoing.get()
                raise StoppedError(f"stopped the job {job}", signal.SIGINT) from None
    if (status := client.get_job_status(job)) != "SUCCEEDED":
        raise TrainingError(f"the job {job} has {status.lower()}; see its output above")


def _do_request() -> None:
    from unstyle.launch import tables

    command, arguments, folder = json.loads(bytes.fromhex(os.environ.pop(_REQUEST)))
    with suppress(OSError):  # the user may be on a machine that shares nothing with this one
        os.chdir(folder)
    if command == "sweep":
        tables.show_sweep(unstyle.sweep(**arguments, address="auto"))
    else:
        tables.show_result(unstyle.train(**arguments, address="auto"), arguments["out"])


if __name__ == "__main__":
    from unstyle.launch.program import as_program

    as_program(_do_request)
