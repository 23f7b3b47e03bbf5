"""Loads plugins: the user's Python code, specified as `module:Name` or `FILE.py:Name`."""

import importlib
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import reduce
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from streamer.errors import UserError

PACKAGE_DIRECTORY = Path(__file__).parents[1]


def load_factory(spec: str) -> Callable[..., Any]:
    """Import and return the class or function that `spec` (`module:Name` or `FILE.py:Name`) refers to."""
    location, _, attribute = spec.rpartition(":")
    if not location or not attribute:
        raise UserError(f"{spec!r} names no factory. Write module:factory or FILE.py:factory.")
    module = _import_module(location)
    try:
        factory: Callable[..., Any] = reduce(getattr, attribute.split("."), module)  # type: ignore[assignment]
    except AttributeError:
        names = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        raise UserError(f"{location} has no {attribute!r}. It defines: {', '.join(names) or 'nothing'}.") from None
    if not callable(factory):
        raise UserError(f"{spec} is a {type(factory).__name__}. Name a function or class that makes it.")
    return factory


def load_plugin[Base](spec: str, base: type[Base]) -> Base:
    """Instantiate a plugin.

    Args:
        spec: `module:Name` or `FILE.py:Name` of a class or function that takes no arguments.
        base: The type that the call must return an instance of.

    Returns:
        The result of the call.
    """
    factory = load_factory(spec)
    with wrap_user_code_errors(f"{spec} failed"):
        plugin = factory()
    if not isinstance(plugin, base):
        raise UserError(f"{spec} gives a {type(plugin).__name__}. Make it a subclass of posedrift.{base.__name__}.")
    return plugin


def _import_module(location: str) -> ModuleType:
    is_file = location.lower().endswith(".py")
    path = Path(location).expanduser().resolve()
    if is_file and not path.is_file():
        raise UserError(f"{location} is not a file. Check the path before the colon.")
    # As with `python FILE` and `python -m`, sibling modules are importable.
    if (directory := str(path.parent if is_file else Path.cwd())) not in sys.path:
        sys.path.insert(0, directory)
    importlib.invalidate_caches()
    with wrap_user_code_errors(f"Cannot import {location} (from {directory})"):
        if not is_file:
            return importlib.import_module(location)
        name = f"posedrift_user:{path}"  # cannot collide with another module's name
        if name not in sys.modules:
            module_spec = spec_from_file_location(name, path)
            assert module_spec and module_spec.loader
            sys.modules[name] = module_from_spec(module_spec)
            try:
                module_spec.loader.exec_module(sys.modules[name])
            except BaseException:
                del sys.modules[name]
                raise
        return sys.modules[name]


@contextmanager
def wrap_user_code_errors(message_prefix: str) -> Iterator[None]:
    """Convert an exception to a `UserError` that names the outermost traceback line in the user's code."""
    try:
        yield
    except UserError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        user_frames = (frame for frame in frames if not _is_internal_file(frame.filename))
        location = next((f" at {frame.filename}, line {frame.lineno}" for frame in user_frames), "")
        raise UserError(f"{message_prefix}{location}: {type(error).__name__}: {error}") from error


def wrap_plugin_errors(*components: object) -> AbstractContextManager[None]:
    """Return `wrap_user_code_errors` for per-frame work if any of `components` is a plugin, else a null context."""
    types = map(type, components)
    plugin_names = [cls.__name__ for cls in types if not cls.__module__.startswith(f"{PACKAGE_DIRECTORY.name}.")]
    return wrap_user_code_errors(f"{' or '.join(plugin_names)} failed on a frame") if plugin_names else nullcontext()


def _is_internal_file(filename: str) -> bool:
    return "importlib" in filename or "contextlib" in filename or Path(filename).is_relative_to(PACKAGE_DIRECTORY)
