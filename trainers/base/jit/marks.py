"""Marks for the functions that kernels call."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
HELPERS: dict[Callable[..., Any], bool] = {}  # function -> whether it must be inlined
APART: set[Callable[..., Any]] = set()  # helpers that must not be


def helper(function: Function) -> Function:
    """Marks a function that kernels call."""
    HELPERS[function] = False
    return function


def inline(function: Function) -> Function:
    """Marks a small helper that belongs inside its caller's loop."""
    HELPERS[function] = True
    return function


def apart(function: Function) -> Function:
    """Marks a helper whose loop needs every register, which it would not get inside a large kernel."""
    APART.add(function)
    return helper(function)
