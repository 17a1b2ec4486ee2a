"""Declares the parts of sluice.h that the package uses. ctypes releases the GIL during each call."""

import ctypes
import logging
import os
from ctypes import POINTER, c_bool, c_char_p, c_int, c_size_t, c_uint64, c_void_p
from pathlib import Path

from ._errors import Error

FAILED = -1

OnProgress = ctypes.CFUNCTYPE(c_bool, c_uint64, c_uint64, c_void_p)
OnWarning = ctypes.CFUNCTYPE(None, c_char_p, c_void_p)


class LoadStruct(ctypes.Structure):
    """This mirrors sluice_load_options."""

    _fields_ = (
        ("threads", c_size_t),
        ("memory", c_uint64),
        ("exact", c_bool),
        ("cuda", c_bool),
        ("quantize", c_char_p),
        ("chat_template", c_char_p),
        ("on_progress", OnProgress),
        ("user", c_void_p),
        ("pooling", c_char_p),
    )


def _open() -> ctypes.CDLL:
    path = os.environ.get("SLUICE_LIBRARY") or str(Path(__file__).with_name("libsluice.so"))
    try:
        library = ctypes.CDLL(path)
    except OSError as error:
        raise ImportError(
            f"cannot load {path}: {error}. A wheel needs the shared libraries of the system that built it."
        ) from error

    def declare(name: str, result: type | None, *arguments: type) -> None:
        function = getattr(library, name)
        function.restype = result
        function.argtypes = arguments

    declare("sluice_version", c_char_p)
    declare("sluice_last_error", c_char_p)
    declare("sluice_on_warning", None, OnWarning, c_void_p)
    declare("sluice_load", c_void_p, c_char_p, POINTER(LoadStruct))
    declare("sluice_free_model", None, c_void_p)
    declare("sluice_context_length", c_size_t, c_void_p)
    for name in ("sluice_submit", "sluice_embed", "sluice_rerank"):
        declare(name, c_void_p, c_void_p, c_char_p, c_size_t)
    declare("sluice_next", c_int, c_void_p, POINTER(c_char_p))
    declare("sluice_cancel", c_int, c_void_p)
    declare("sluice_free_request", None, c_void_p)
    return library


def _log_warning(message: bytes, _user: int | None) -> None:
    logging.getLogger("sluice").warning("%s", message.decode(errors="replace"))


lib = _open()
_on_warning = OnWarning(_log_warning)  # This name keeps the callback alive.
lib.sluice_on_warning(_on_warning, None)


def version() -> str:
    return str(lib.sluice_version().decode())


def last_error() -> Error:
    """Returns the failure of this thread's last call."""
    return Error(lib.sluice_last_error().decode(errors="replace"))
