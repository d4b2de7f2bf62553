"""`whylift compile`."""

import importlib
import pkgutil

import whylift


def compile_kernels() -> None:
    """Compile all kernels into Numba's cache, as when building a container image."""
    # A module compiles its kernels on import. Spark's modules have none, and need an optional dependency.
    for module in pkgutil.walk_packages(whylift.__path__, "whylift."):
        if not module.name.startswith(("whylift.__main__", "whylift.spark.")):
            importlib.import_module(module.name)
    print("All kernels are compiled.")
