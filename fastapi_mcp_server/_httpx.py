"""What every request through httpx2 needs. Not in `client/`, because importing the official package takes a second."""

import logging
import os
import re
import ssl
from collections.abc import Mapping
from functools import cache

import httpx2

_HEADER_VALUE = re.compile(r"(?:[!-~]+(?:[ \t]+[!-~]+)*)?")
_hosts: set[bytes] = set()


def check_headers(headers: Mapping[str, str]) -> Mapping[str, str]:
    """Validate headers early. httpx2 would fail only on sending, and quote the value, which may be a secret."""
    for name, value in headers.items():
        if not (isinstance(value, str) and _HEADER_VALUE.fullmatch(value)):
            raise ValueError(f"The header {name!r} must be one line of ASCII text, with no space at either end.")
    return headers


def tls_context() -> ssl.SSLContext:
    """One for the process: reading the certificates takes 30 ms and 600 kB."""
    return _tls_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@cache
def _tls_context(*environment: str | None) -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def keep_query_out_of_logs(url: str) -> None:
    """httpx2 logs whole URLs, whose query and password can hold a key. This hides those for the URL's host."""
    _hosts.add(httpx2.URL(url).netloc)
    logging.getLogger("httpx2").addFilter(_shorten)


def _shorten(record: logging.LogRecord) -> bool:
    if isinstance(record.args, tuple):
        record.args = tuple(
            each.copy_with(userinfo=b"", query=None) if isinstance(each, httpx2.URL) and each.netloc in _hosts else each
            for each in record.args
        )
    return True
