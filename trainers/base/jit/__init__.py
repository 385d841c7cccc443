"""Kernels: Python functions that numba compiles once, and that then run without numba.

Importing numba and loading its cache costs every process 60 MB and 0.3 s. So a short-lived process (`compiler`) turns
each kernel into bitcode (`lowering`) and then into an object file (`assembler`, `store`). Everyone else loads that file
with llvmlite (`loader`) and calls it through ctypes (`convention`), which also releases the GIL.

Kernels cannot allocate, so every buffer comes from a plan, and their indices never wrap around.
"""

from snugfit.trainers.base.jit.loader import Kernel, KernelError, kernel
from snugfit.trainers.base.jit.marks import apart, helper, inline

__all__ = ["Kernel", "KernelError", "apart", "helper", "inline", "kernel"]
