"""`submit`: a command as a job of a Ray cluster, which goes on when the user's process ends."""

import asyncio
import json
import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import unstyle
from unstyle.core.errors import InputError, TrainingError, first_line
from unstyle.launch.layers import flatten, read_settings, read_yaml

_REQUEST = "UNSTYLE_REQUEST"
_SECONDS_TO_SAVE = "120"  # between the SIGTERM of `ray job stop` and its SIGKILL


def submit(
    command: Literal["train", "sweep"], *, address: str, wait: bool = False, **arguments: Any
) -> str:
    """Have a cluster call `train` or `sweep` with these keyword `arguments`. Returns the job's id.

    A settings file or a sweep file is read here. All other paths are the cluster's.

    Args:
        address: The cluster's dashboard, as `http://HOST:8265`; on one of its nodes, also `auto`.
        wait: Whether to follow the job's output to its end.
    """
    from ray.job_submission import JobSubmissionClient

    if command == "sweep" and not isinstance(arguments["file"], dict):
        arguments["file"] = read_yaml(Path(arguments["file"]))
    if file := arguments.pop("config", None):
        arguments["settings"] = read_settings(Path(file)) | flatten(arguments.get("settings") or {})
    python = "python" if "://" in address else shlex.quote(sys.executable)  # here is a node
    request = json.dumps([command, arguments, Path.cwd()], default=str)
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


def _follow(client: Any, job: str) -> None:
    async def echo() -> None:
        async for text in client.tail_job_logs(job):
            print(text, end="", file=sys.stderr, flush=True)

    try:
        asyncio.run(echo())
    except KeyboardInterrupt:
        client.stop_job(job)
        asyncio.run(echo())
    if (status := client.get_job_status(job)) != "SUCCEEDED":
        raise TrainingError(f"the job {job} is {status.lower()}; see its output above")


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
