"""How kernels are compiled and cached, and for which processor."""

import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from llvmlite import binding
from numba import njit
from numba.core import config, event
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

from streamkm.runtime.progress import Progress

FEATURES: str = (
    binding.get_host_cpu_features().flatten()
    if config.CPU_FEATURES is None
    else config.CPU_FEATURES
)

# numba's cache misses a change in a callee from another file, so the name of each cache entry
# carries a digest of all kernels. With the features in it, unlike nodes never share a file.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.rglob("*.py")))
_DIGEST = f"{zlib.crc32(_SOURCES + FEATURES.encode()):08x}"

# Kernels allocate nothing, so they need no reference counts.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "no_cfunc_wrapper": True}


class _KernelCache(FunctionCache):
    def load_overload(self, sig: Any, target_context: Any) -> Any:
        """numba's own first imports all that compiling needs, SciPy included: most of a second."""
        try:
            if found := self._load_overload(sig, target_context):
                return found
        except Exception:  # Unpickling a torn file can raise anything. Compiling replaces it.
            with suppress(OSError):
                self.flush()
        # Only in a process that compiles: loops over a row are short, and LLVM's unrolled copies
        # of them run slower and take a third longer to compile.
        binding.set_option("", "--unroll-runtime=false")
        return None

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):  # A full disk only costs the next process its compiling.
            super().save_overload(sig, data)


class _InlineLibrary(JITCodeLibrary):
    """A part is optimized within each kernel. Doing so for it alone took a quarter of the time."""

    codegen = SimpleNamespace(set_env=lambda *_: None)  # It never runs by itself.

    def get_pointer_to_function(self, name: str) -> int:
        return 0

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _InlineCompiler(Compiler):
    def define_pipelines(self) -> Any:
        self.state.library = _InlineLibrary(self.state.targetctx.codegen(), "inline")
        return super().define_pipelines()


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that Python calls, and that runs without the GIL."""
    function.__qualname__ += f"_{_DIGEST}"
    compiled = njit(function, nogil=True, **_OPTIONS)
    with suppress(RuntimeError):  # With no writable folder at all, each process compiles anew.
        compiled._cache = _KernelCache(function)
    return compiled


def inline(function: Callable[..., Any]) -> Callable[..., Any]:
    """A part of a kernel."""
    return njit(
        function,
        forceinline=True,
        no_cpython_wrapper=True,
        pipeline_class=_InlineCompiler,
        **_OPTIONS,
    )


@contextmanager
def announcing(progress: Progress) -> Iterator[None]:
    """Explain each pause for compiling within this block. numba lets one thread in at a time."""

    class Announcer(event.Listener):
        depth, is_told = 0, False

        def on_start(self, _: event.Event) -> None:
            if not self.is_told:
                progress.say("Compiling for this processor. Each step needs this only once.")
            self.depth, self.is_told = self.depth + 1, True
            progress.compiling(True)

        def on_end(self, _: event.Event) -> None:
            self.depth -= 1
            progress.compiling(self.depth > 0)

    with event.install_listener("numba:compile", Announcer()):
        yield
