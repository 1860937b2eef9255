"""Digests of the code that computes a run, so that an edit never gets the run from before it.

The user's code is digested as it stands in memory, since a notebook's cell has no file: each
function's bytecode, and every value that the function can reach, down to the contents of any file
that one of its strings names. An installed library counts by its version and the defining file.
"""

import copyreg
import dis
import hashlib
import sys
import sysconfig
import uuid
import warnings
import weakref
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import suppress
from functools import cache, cached_property
from importlib import import_module
from importlib.util import resolve_name
from inspect import isgetsetdescriptor, ismemberdescriptor
from itertools import pairwise
from pathlib import Path, PurePath
from pickle import PicklingError
from site import getsitepackages, getusersitepackages
from types import CellType, CodeType, FunctionType, MappingProxyType, MethodType, ModuleType
from typing import Any

import numpy as np

from nbsrc.locations import PACKAGE

# The parts of the package that can change a run's numbers.
_CORE = ("baselines", "data", "kernels", "learners", "methods", "problems", "runs")
_CORE_FILES = ("determinism.py", "settings.py", "tensors.py")
_LIBRARIES = (str(PACKAGE), sysconfig.get_path("stdlib"), getusersitepackages(), *getsitepackages())
# Code that uses one of these names can reach values that we cannot follow it to.
_UNTRACEABLE = {"__import__", "environ", "exec", "getenv", "globals", "import_module"}
_WRITTEN_IN_C = 1 << 8  # The flag of a type that cannot be changed.
# A class's entries that say nothing about what it does.
_BOOKKEEPING = {
    *("__dict__", "__weakref__", "__module__", "__doc__", "__annotations__", "__slotnames__"),
    *("__firstlineno__", "__dataclass_fields__", "__orig_bases__", "__parameters__", "_abc_impl"),
}


def _short(*parts: bytes) -> str:
    return hashlib.sha256(b"".join(hashlib.sha256(p).digest() for p in parts)).hexdigest()[:12]


def _core_digest() -> str:
    files = [PACKAGE / name for name in _CORE_FILES]
    files += [file for folder in _CORE for file in sorted((PACKAGE / folder).rglob("*.py"))]
    return _short(*(file.read_text(encoding="utf-8").encode() for file in files))


CORE_DIGEST = _core_digest()  # Read now, while the files are still the ones that Python loads.


def code_digest(value: object, ignoring: tuple[type, ...] = ()) -> str:
    """A short digest that changes whenever the value's behaviour may. It passes over `ignoring`.

    If it holds something that cannot be read, such as an open file, the digest is new every time.
    """
    try:
        return _Reader(ignoring).digest(value).hex()[:12]
    except Exception as error:  # Whatever an object raises on being taken apart.
        warnings.warn(
            f"Your code cannot be told from a changed copy ({error}), so its runs are neither "
            "reused nor resumed.",
            stacklevel=2,
        )
        return uuid.uuid4().hex[:12]


def digest_if_readable(value: object) -> str | None:
    """The same digest, or None if there is none."""
    with suppress(Exception):
        return _Reader().digest(value).hex()[:12]
    return None


def is_the_same_in(workers: Executor, value: object) -> bool:
    """Whether a worker process would run the code that this process holds. It warns if not.

    A worker imports the user's modules from their files. So it misses a value that was set here
    after the import, and sees an edit that this process has not loaded.
    """
    ours = digest_if_readable(value)
    try:
        theirs = workers.submit(digest_if_readable, value).result()
    except PicklingError:
        warnings.warn(
            "Your model, method or environment cannot be pickled, as is so for torch's weight norm "
            "and spectral norm. No worker can receive it, so the work stays in this process.",
            stacklevel=2,
        )
        return False
    if ours in (None, theirs):
        return True
    warnings.warn(
        "One of your modules is not the same here as in its file: it was edited or changed after "
        "its import. Workers would run the file, so the work stays in this process. Reload the "
        "module to use them.",
        stacklevel=2,
    )
    return False


@cache
def _is_library(file: str) -> bool:
    if file.startswith("<frozen"):
        return True
    return any(Path(file).is_relative_to(folder) for folder in _LIBRARIES)


def _is_users(module: ModuleType) -> bool:
    """One with no file or folder is a library's if it belongs to a package or to Python itself."""
    file = vars(module).get("__file__") or next(iter(vars(module).get("__path__", [])), None)
    if file and module.__name__ != "__main__":  # Under a debugger, that file is the debugger's.
        return not _is_library(file)
    return "." not in module.__name__ and module.__name__ not in sys.stdlib_module_names


@cache
def _library(name: str) -> tuple[Any, ...]:
    """A library's module, by its package's version and its own file. Ours has `CORE_DIGEST`."""
    package, file = name.partition(".")[0], getattr(sys.modules.get(name), "__file__", None)
    if package == "nbsrc":
        return (package,)
    source = _short(Path(file).read_bytes()) if file and file.endswith(".py") else None
    return name, str(getattr(sys.modules.get(package), "__version__", "")), source


def _named_file(text: str) -> bytes | None:
    with suppress(OSError, ValueError, RuntimeError):
        if ("." in text or "/" in text) and (path := Path(text).expanduser()).is_file():
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
    return None


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


class _Reader:
    """Takes a value apart, down to numbers, text and bytes."""

    def __init__(self, ignoring: tuple[type, ...] = ()) -> None:
        self.ignoring = ignoring
        self.seen: dict[int, tuple[object, bytes]] = {}  # It holds each, so that no id is reused.
        self.depth = 0

    def digest(self, value: Any) -> bytes:
        kind = type(value)
        if kind in (type(None), bool, int, float, complex, bytes):
            content = value if kind is bytes else repr(value).encode()
            return hashlib.sha256(kind.__name__.encode() + content).digest()
        if id(value) not in self.seen:
            self.seen[id(value)], self.depth = (value, b"cycle %d" % self.depth), self.depth + 1
            parts, self.depth = b"".join(map(self.digest, self._parts(value))), self.depth - 1
            self.seen[id(value)] = value, hashlib.sha256(kind.__name__.encode() + parts).digest()
        return self.seen[id(value)][1]

    def _parts(self, value: Any) -> Any:
        kind, torch = type(value), sys.modules.get("torch")  # Some workers do without it.
        if isinstance(value, self.ignoring):
            return ()
        if kind is str or isinstance(value, PurePath):
            return str(value).encode(errors="surrogatepass"), _named_file(str(value))
        if kind in (list, tuple):
            return value
        if kind in (dict, MappingProxyType):
            return list(value.items())
        if kind in (set, frozenset):
            return sorted(_Reader().digest(member) for member in value)
        if torch and isinstance(value, torch.nn.Module):  # Some refuse to be pickled.
            # A hook's key only counts the hooks that this process has made.
            return kind, {
                k: [*v.values()] if "_hooks" in k and isinstance(v, dict) else v
                for k, v in vars(value).items()
            }
        if torch and isinstance(value, torch.Tensor):
            content = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
            return kind, str(value.dtype), tuple(value.shape), value.requires_grad, content
        if kind is np.ndarray:
            return (
                str(value.dtype),
                value.shape,
                value.tolist() if value.dtype.hasobject else value.tobytes(),
            )
        if kind is weakref.ref:
            return [value()]
        if kind is CellType:
            return [value.cell_contents]
        if kind is CodeType:
            arguments = value.co_argcount, value.co_kwonlyargcount, value.co_varnames
            return (
                value.co_code,
                value.co_exceptiontable,
                value.co_consts,
                value.co_names,
                arguments,
            )
        if kind is FunctionType:
            return self._function(value)
        if kind is MethodType:
            return value.__func__, value.__self__
        if kind in (staticmethod, classmethod):
            return [value.__func__]
        if kind in (property, cached_property):
            return [getattr(value, part, None) for part in ("fget", "fset", "func")]
        if isgetsetdescriptor(value) or ismemberdescriptor(value):
            return [value.__name__]
        if isinstance(value, ModuleType):
            return self._module(value, None)
        if isinstance(value, type):
            return self._class(value)
        return self._as_pickled(value)

    def _function(self, function: FunctionType) -> tuple[Any, ...]:
        code = function.__code__
        given = function.__defaults__, function.__kwdefaults__, function.__closure__
        if _is_library(code.co_filename):  # A library's wrapper may hold the user's function.
            inside = given if "<locals>" in code.co_qualname else None
            return _library(function.__globals__["__name__"]), code.co_qualname, inside
        names = sorted({name for part in _nested(code) for name in part.co_names})
        steps = [step for part in _nested(code) for step in dis.get_instructions(part)]
        read = {step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        if _UNTRACEABLE.intersection(names) or "eval" in read:
            raise LookupError(f"{code.co_qualname} uses a name such as environ, globals or eval")
        # Of a module that is only ever followed by a dot, the function can reach only its `names`.
        handed_on = {
            step.argval
            for step, following in pairwise(steps)
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME")
            and following.opname not in ("LOAD_ATTR", "LOAD_METHOD")
        }
        reached = []
        for name in sorted(read):
            value: Any = function.__globals__.get(name)
            narrow = isinstance(value, ModuleType) and name not in handed_on
            reached.append(self._module(value, names) if narrow else value)
        for level, _, step in zip(steps, steps[1:], steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                name, package = (
                    "." * level.argval + step.argval,
                    function.__globals__.get("__package__"),
                )
                with suppress(ImportError):  # Such as a renderer that is never used.
                    reached.append(import_module(resolve_name(name, package)))
        return code, given, vars(function), reached

    def _module(self, module: ModuleType, names: list[str] | None) -> tuple[Any, ...]:
        """A user's module is those of its entries that a function `names`, or else all of them."""
        if not _is_users(module):
            return _library(module.__name__)
        entries = {k: v for k, v in vars(module).items() if not k.startswith("__")}
        return tuple((k, v) for k, v in sorted(entries.items()) if names is None or k in names)

    def _class(self, kind: type) -> tuple[Any, ...]:
        module = sys.modules.get(kind.__module__)
        # A class that a library's function made for the user names that library, but is not in it.
        listed = getattr(module, kind.__qualname__.partition(".")[0], None) is not None
        if module and not _is_users(module) and (listed or kind.__flags__ & _WRITTEN_IN_C):
            return _library(kind.__module__), kind.__qualname__
        entries = sorted((k, v) for k, v in vars(kind).items() if k not in _BOOKKEEPING)
        return kind.__name__, kind.__bases__, entries

    def _as_pickled(self, value: Any) -> tuple[Any, ...]:
        """Any other object is what pickle would rebuild it from."""
        reduce = copyreg.dispatch_table.get(type(value))
        reduced: Any = reduce(value) if reduce else value.__reduce_ex__(4)
        if isinstance(reduced, str):  # It goes by its name, as a cached function does.
            return type(value), reduced, getattr(value, "__wrapped__", None)
        parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
        if len(parts) > 2 and type(parts[2]) is dict:  # A cached value follows from the others.
            cached = {
                k for k in parts[2] if type(getattr(type(value), str(k), None)) is cached_property
            }
            parts[2] = {k: v for k, v in parts[2].items() if k not in cached} or None
        return type(value), *parts
