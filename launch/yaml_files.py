"""Reading a YAML file that a user may have written."""

from typing import Any

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.error import MarkedYAMLError

from unstyle.core.errors import InputError, first_line
from unstyle.core.places import Place, local_copy
from unstyle.launch.plain_yaml import read_plain

MAX_FILE_BYTES = 2**16


def read_yaml(path: Place) -> dict[str, Any]:
    try:
        with local_copy(path) as local, local.open("rb") as file:
            text = file.read(MAX_FILE_BYTES + 1)
        if len(text) > MAX_FILE_BYTES:
            raise InputError(f"{path} is over {MAX_FILE_BYTES >> 10} KiB; give a file of settings")
        content = read_plain(text) or YAML(typ="safe", pure=True).load(text)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}; check the path") from error
    except MarkedYAMLError as error:
        if (at := text.find("\N{NO-BREAK SPACE}".encode())) >= 0:
            line = text.count(b"\n", 0, at) + 1
            raise InputError(f"{path}, line {line}: a no-break space; type a plain one") from error
        line = error.problem_mark.line + 1
        raise InputError(f"{path}, line {line}: {error.problem}; correct the YAML") from error
    except (YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{path}: {first_line(error)}; save it as YAML in UTF-8") from error
    if not isinstance(content, dict | None):
        raise InputError(f"{path} holds no settings; write a line `KEY: VALUE` for each")
    return content or {}
