"""Imports Matplotlib, which reads the user's configuration and writes a font cache as it loads."""

import logging
import os
import sys
from importlib import import_module


def import_matplotlib() -> None:
    """Import Matplotlib without log output, even if HOME is read-only or the user's configuration is invalid.

    A valid configuration loads as usual, because the process may draw the user's own plots later.
    """
    logger = logging.getLogger("matplotlib")
    original_level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        try:
            import_module("matplotlib")
        except ValueError:  # an unknown MPLBACKEND, or a matplotlibrc that is not UTF-8
            _import_with_default_configuration()
        import_module("matplotlib.figure")
    finally:
        logger.setLevel(original_level)


def _import_with_default_configuration() -> None:
    # The submodules of the failed import refer to its discarded parent module.
    for name in [name for name in list(sys.modules) if name.startswith("matplotlib.")]:
        del sys.modules[name]
    overrides = {"MPLBACKEND": "", "MATPLOTLIBRC": os.devnull}
    original_values = {name: os.environ[name] for name in overrides if name in os.environ}
    os.environ.update(overrides)
    try:
        import_module("matplotlib")
    finally:
        for name in overrides:
            del os.environ[name]
        os.environ.update(original_values)
