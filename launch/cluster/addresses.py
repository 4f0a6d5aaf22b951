"""Refusing a wrong address at once, where Ray itself would go on trying for minutes."""

import socket

from unstyle.core.errors import InputError, first_line

_SECONDS = 10
# The head speaks HTTP/2, which opens with this. A dashboard refuses it in HTTP/1.
_GREETING = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_REFUSAL = b"HTTP/"


def require_head(address: str) -> None:
    if address == "auto":
        return
    host, _, port = address.rpartition(":")
    if "://" in address or not port.isdecimal():
        raise InputError(
            f"the address cannot be {address!r}; give auto, or the head's HOST:PORT; "
            "a dashboard's http://HOST:PORT takes a job from `unstyle.submit`"
        )
    try:
        with socket.create_connection((host.strip("[]"), int(port)), _SECONDS) as connection:
            is_dashboard = _answers_in_http(connection)
    except OSError as error:
        raise InputError(
            f"no Ray answers at {address} ({first_line(error)}); check --address"
        ) from error
    if is_dashboard:
        raise InputError(
            f"{address} is a web server, and not Ray's head; give http://{address} for a "
            f"dashboard, or the head's own port, as in {host}:6379"
        )


def _answers_in_http(connection: socket.socket) -> bool:
    try:
        connection.sendall(_GREETING)
        return connection.recv(len(_REFUSAL)) == _REFUSAL
    except OSError:  # a head that demands TLS hangs up
        return False
