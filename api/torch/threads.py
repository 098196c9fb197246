"""Lends PyTorch's threads to kernels, through its stable C interface."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from lanewise.runtime.native import library

_PYTORCH = ctypes.CDLL(torch._C.__file__)  # A look-up also searches the libraries that it depends on.
_LENDER = (ctypes.c_void_p * 2)(
    *(
        ctypes.cast(function, ctypes.c_void_p)
        for function in (_PYTORCH.torch_parallel_for, _PYTORCH.torch_get_num_threads)
    )
)


@cache
def _borrow() -> Callable[[Any], Any]:
    return ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)(library.library().address("borrow_threads"))


def on_pytorch_threads(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    borrow = _borrow()
    previous = borrow(_LENDER)
    try:
        return function(*args, **kwargs)
    finally:
        borrow(previous)
