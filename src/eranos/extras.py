"""Libraries that only an extra installs.

Code imports them like any other. If one is missing, and it is eranos that imports it, `Finder`
turns the import into an error that gives the command for this environment.
"""

import platform
import shlex
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from types import FrameType
from typing import Any, NoReturn

import lazy_loader

from eranos.errors import MissingExtraError

# What each extra requires, by the module that it provides. A test holds pyproject.toml to this.
EXTRAS = {
    "torch": {
        "torch": "torch>=2.6",
        "opacus": "opacus>=1.6",
        "pyro": "pyro-ppl>=1.9",
        "mpmath": "mpmath>=1.3",
    },
    "server": {"fastapi": "fastapi>=0.115", "uvicorn": "uvicorn>=0.30"},
    "transport": {"ot": "pot>=0.9.5"},
    "arviz": {"arviz": "arviz>=0.20"},
    "flower": {"flwr": "flwr>=1.42,<2"},
    "dask": {"distributed": "distributed>=2024.8"},
}
_CPU_INDEX = "https://download.pytorch.org/whl/cpu"
_IMPORTING = ("importlib", "importlib._bootstrap", "importlib._bootstrap_external")


class Finder:
    """Last on `sys.meta_path`, so Python asks it only for a module that is nowhere else."""

    @staticmethod
    def find_spec(module: str, *_: object, **__: object) -> None:
        extra = next((name for name, modules in EXTRAS.items() if module in modules), None)
        # Other libraries look for torch too, and must get Python's usual answer.
        if extra and _importer(sys._getframe(1)).partition(".")[0] == "eranos":
            raise MissingExtraError(f"This needs the {extra} extra, and {_remedy(module, extra)}")


def _importer(frame: FrameType | None) -> str:
    while frame and frame.f_globals.get("__name__") in _IMPORTING:
        frame = frame.f_back
    return str(frame.f_globals.get("__name__")) if frame else ""


def _remedy(module: str, extra: str) -> str:
    """It names the libraries. "eranos[torch]" could fetch a stranger's package of that name."""
    if extra == "torch" and (sys.platform, platform.machine()) == ("darwin", "x86_64"):
        return "PyTorch has no build for Python on an Intel Mac. Do this step on another machine."
    install, wanted = _installer(), " ".join(f'"{one}"' for one in EXTRAS[extra].values())
    library = EXTRAS[extra][module].partition(">")[0]
    text = f"{library} is not installed. Run `{install} {wanted}`."
    # Elsewhere PyPI's own build has no CUDA.
    if extra == "torch" and sys.platform == "linux":
        text += (
            f" If you have no GPU, first run `{install} torch --index-url {_CPU_INDEX}`, which "
            "leaves out several GB of CUDA."
        )
    return text


def _installer() -> str:
    """What installs into this environment. A bare `pip` may belong to another."""
    home = Path(sys.prefix)
    joined = subprocess.list2cmdline if sys.platform == "win32" else shlex.join
    if (home / "pipx_metadata.json").exists():
        return joined(["pipx", "inject", home.name])
    settings = home / "pyvenv.cfg"
    if settings.exists() and b"\nuv = " in settings.read_bytes():
        return joined(["uv", "pip", "install", "--python", sys.executable])
    return joined([sys.executable, "-m", "pip", "install"])


class _Unavailable(type):
    """Stands for a public name whose extra is missing, and raises when it is called or read."""

    def __call__(cls, *_: object, **__: object) -> NoReturn:
        raise MissingExtraError(cls._reason)

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_") and name != "__signature__":
            raise AttributeError(name)
        raise MissingExtraError(cls._reason)

    def __repr__(cls) -> str:
        return f"<{cls.__name__}: {cls._reason}>"


def exports(
    package: str, file: str
) -> tuple[Callable[[str], Any], Callable[[], list[str]], list[str]]:
    """A package's `__getattr__`, `__dir__` and `__all__`, from the names in its `__init__.pyi`.

    Each loads when it is first used. One that lacks its extra can still be imported, so that
    `help` and `import *` work in a plain install.
    """
    load, listed, names = lazy_loader.attach_stub(package, file)

    def attribute(name: str) -> Any:
        try:
            return load(name)
        except MissingExtraError as error:
            why = str(error)
            return _Unavailable(name, (), {"__module__": package, "__doc__": why, "_reason": why})

    return attribute, listed, names


sys.meta_path.append(Finder())
