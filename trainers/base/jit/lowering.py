"""Lowers a kernel to LLVM bitcode. With `intrinsics`, the only module that imports numba."""

from typing import Any

import llvmlite.binding as llvm
import numba
from numba.core.codegen import JITCodeLibrary, JITCPUCodegen
from numba.core.itanium_mangler import mangle_identifier
from numba.cpython import slicing
from numba.extending import register_jitable

from snugfit.trainers.base.arrays import Layout
from snugfit.trainers.base.jit import intrinsics
from snugfit.trainers.base.jit.convention import hints
from snugfit.trainers.base.jit.loader import Kernel, KernelError
from snugfit.trainers.base.jit.marks import APART, HELPERS
from snugfit.trainers.base.jit.target import CHECKED

OPTIONS = {
    "_nrt": False,  # no allocation and no reference counts
    "boundscheck": CHECKED,
    "error_model": "numpy",
    "fastmath": {"contract", "reassoc", "nsz"},  # sums may vectorise; NaN and division stay exact
    "no_cfunc_wrapper": True,
}
SCALAR_TYPES = {int: numba.int64, float: numba.float64, type(None): numba.none}
_registered: set[Any] = set()


def _numba_type(kind: Any) -> Any:
    if isinstance(kind, Layout):
        return numba.types.Array(numba.from_dtype(kind.dtype), kind.dimensions, "C")
    if kind in SCALAR_TYPES:
        return SCALAR_TYPES[kind]
    return numba.types.BaseTuple.from_types([_numba_type(field) for field in hints(kind).values()], kind)


def _forgo_machine_code() -> None:
    """Nothing runs in this process. numba would still generate code for each helper, and anew in each caller."""

    def link_only(library: Any, name: str) -> int:
        library._ensure_finalized()
        return 0

    JITCodeLibrary.get_pointer_to_function = link_only
    JITCodeLibrary._finalize_specific = lambda library: None
    JITCPUCodegen.set_env = lambda codegen, name, environment: None


def _prepare_numba() -> None:
    _forgo_machine_code()
    # No kernel uses a negative index, and the test for one keeps loops from vectorising.
    slicing.fix_index = lambda builder, index, size: index
    for function in HELPERS.keys() - _registered - intrinsics.REPLACED:
        register_jitable(forceinline=HELPERS[function], **OPTIONS)(function)
        _registered.add(function)


def _keep_apart(module: Any) -> None:
    names = [mangle_identifier(f"{function.__module__}.{function.__name__}").removesuffix("E") for function in APART]
    for function in module.functions:
        if any(name in function.name for name in names):
            function.add_function_attribute("noinline")


def lower(kernel: Kernel[..., Any]) -> bytes:
    """A module whose one visible function is the kernel, under its symbol."""
    _prepare_numba()
    signature = _numba_type(kernel.result)(*map(_numba_type, kernel.parameters))
    compiled = numba.njit(signature, no_cpython_wrapper=True, **OPTIONS)(kernel.function)
    module = llvm.parse_assembly(compiled.inspect_llvm(signature.args))
    entry = module.get_function(compiled.overloads[signature.args].fndesc.mangled_name)
    if len(list(entry.arguments)) != len(kernel.argument_types):
        raise KernelError("this numba passes arrays in a way that snugfit does not know")
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration:
            value.linkage = "internal"
    _keep_apart(module)
    entry.name = kernel.symbol
    entry.linkage = "external"
    return bytes(module.as_bitcode())
