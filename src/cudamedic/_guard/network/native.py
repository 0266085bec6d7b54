"""Lets the clients of object stores that are not written in Python read. Their requests cannot be seen one by one."""

import functools
import os
from typing import Any

from ..._core.patching import Function, arguments_by_name, wrap_on_import
from .. import journal
from . import gate

_MOUNTPOINT_READS = ("get_object", "head_object", "list_objects")


def choose_python_clients(environment: dict[str, str]) -> None:
    """Where a library has a client in Python beside its native one."""
    environment.update(HF_HUB_DISABLE_XET="1", GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false")
    environment.pop("HF_HUB_ENABLE_HF_TRANSFER", None)


def install(state: str) -> None:
    wrap_on_import("boto3.s3.transfer", "_should_use_crt", lambda _: lambda *args, **kwargs: False)
    wrap_on_import("pandas", "read_parquet", _read_with_arrow)
    wrap_on_import("pyarrow.parquet", "read_table", _read_with_arrow)
    builder = functools.partial(_build_reading_client, state)
    wrap_on_import("s3torchconnector._s3client._s3client", "S3Client._client_builder", builder)


def _read_with_arrow(original: Function) -> Function:
    """Given a URL, these make a client that ends with the call. One of the job's own could write later."""

    def read(*args: Any, **kwargs: Any) -> Any:
        given = arguments_by_name(original, args, kwargs)
        source = given.get("path", given.get("source"))
        if not (isinstance(source, str) and "://" in source) or given.get("filesystem") is not None:
            return original(*args, **kwargs)
        gate.admit_library("libarrow")
        try:
            return original(*args, **kwargs)
        finally:
            gate.admit_library("libarrow", False)

    return read


def _build_reading_client(state: str, original: Function) -> Function:
    gate.admit_library("_mountpoint_s3_client")
    return lambda *args, **kwargs: _ReadingClient(state, original(*args, **kwargs))


class _ReadingClient:
    """Stands before s3torchconnector's native client, and passes on only its reads."""

    def __init__(self, state: str, client: Any) -> None:
        self._state = state
        self._client = client

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._client, name)
        return found if name in _MOUNTPOINT_READS or not callable(found) else functools.partial(self._skip, name)

    def _skip(self, name: str, bucket: str, key: str, *args: Any) -> Any:
        from .requests import note

        note(self._state, journal.REQUEST, f"{name} of s3://{bucket}/{key}")
        return open(os.devnull, "wb") if name == "put_object" else None
