"""Kernels that compute another kernel's gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from lanewise.dsl.gradients.functions import Form, Gradient
from lanewise.kernels import Kernel

Names = str | Sequence[str] | None


def vjp(kernel: Callable[..., Any], wrt: Names = None) -> Kernel:
    """A kernel that takes the cotangent of `kernel`'s result and then its arguments, and gives their cotangents.

    `wrt` names the parameters, as in "x w", and is the first one by default. Several give a tuple.
    """
    return _derived(kernel, wrt, "vjp")


def grad(kernel: Callable[..., Any], wrt: Names = None) -> Kernel:
    """A kernel with the same parameters, which gives the gradient of `kernel`'s scalar result. `wrt` is as in `vjp`."""
    return _derived(kernel, wrt, "grad")


def value_and_grad(kernel: Callable[..., Any], wrt: Names = None) -> Kernel:
    """As `grad`, but it gives the result too: `(value, gradient)` or `(value, (gradient, ...))`."""
    return _derived(kernel, wrt, "value_and_grad")


def _derived(function: Callable[..., Any], wrt: Names, form: Form) -> Kernel:
    kernel = function if isinstance(function, Kernel) else Kernel(function)
    # A schedule names the loops of the forward pass.
    return Kernel(Gradient(kernel, wrt, form), replace(kernel._options, schedule=None))
