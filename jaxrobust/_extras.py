"""Imports of the optional packages."""

import importlib
from typing import Any


def import_extra(module: str, package: str) -> Any:
    """Import a module, or say which package to install for it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(f"This needs {package}. Run: pip install {package}") from error
