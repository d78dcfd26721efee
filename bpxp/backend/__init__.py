"""From a backend's name to its namespace, device and dtype; and what the Array API lacks."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import array_api_compat as compat
import numpy as np

from bpxp.backend import gpu

type Array = Any  # an array of any backend, or a recorded stand-in for one
type Namespace = Any  # the Array API functions that go with it

_MODULES = ("numpy", "cupy", "torch", "array_api_strict")


@dataclass(frozen=True)
class Backend:
    """Where a network's arrays live, and in which dtype."""

    module: str
    xp: Namespace
    device: Any
    dtype_name: str

    def __reduce__(self) -> tuple[Any, ...]:
        device = self.device.id if self.is_gpu else self.device
        return resolve, (self.module, self.dtype_name, device)

    @property
    def is_gpu(self) -> bool:
        """Whether it is CuPy's, where the host runs ahead of the work until it reads a result."""
        return self.module == "cupy"

    @property
    def name(self) -> str:
        return f"cupy:{self.device.id}" if self.is_gpu else self.module

    @property
    def dtype(self) -> Any:
        return getattr(self.xp, self.dtype_name)

    def active(self) -> AbstractContextManager[Any]:
        """The context for computing here. Overflow is silent: the loop looks for it itself."""
        return gpu.active(self.device.id) if self.is_gpu else np.errstate(all="ignore")

    def asarray(self, values: Any, dtype: str | None = None) -> Array:
        """`values` on this device, in the working dtype unless `dtype` names another type."""
        xp, kind = self.xp, dtype or self.dtype_name
        if not self.owns(values):
            values = to_numpy(values)
            if xp is not np:  # some libraries refuse read-only or reversed memory
                values = np.require(values, kind, ("C", "W"))
            if self.is_gpu:
                return gpu.upload(values, self.device.id)
        return xp.asarray(values, dtype=getattr(xp, kind), device=self.device)

    def overlapped[T](self, uploads: Iterator[T]) -> Iterator[T]:
        """Items that call `asarray` as they are made, without holding up the work on a GPU."""
        return gpu.overlapped(uploads, self.device.id) if self.is_gpu else uploads

    def wait(self) -> None:
        """Return once all the work asked for is done."""
        if self.is_gpu:
            gpu.wait()

    def owns(self, values: Any) -> bool:
        """Whether `values` is an array of this backend's library."""
        return type(values).__module__.partition(".")[0] == self.module

    def free_bytes(self) -> float:
        """The most memory that one more array could take."""
        if self.is_gpu:
            return gpu.free_bytes(self.device)
        return float(import_module("psutil").virtual_memory().available)

    def require(self, n_bytes: float, what: str, remedy: str) -> None:
        """Refuse, before allocating, a job that cannot fit."""
        if n_bytes > 2**26 and n_bytes > (free := self.free_bytes()):
            raise MemoryError(
                f"{what} needs about {n_bytes / 1e9:,.1f} GB, and {self.name} has "
                f"{free / 1e9:,.1f} GB free. {remedy}"
            )


def resolve(backend: Any = "numpy", dtype: Any = "float32", device: Any = None) -> Backend:
    """The backend for a name ("numpy", "cupy", "cupy:1", "torch") or an Array API namespace."""
    if isinstance(backend, Backend):
        return Backend(backend.module, backend.xp, backend.device, _dtype_name(dtype))
    if isinstance(backend, str):
        module, _, index = backend.lower().partition(":")
        if module not in _MODULES or (index and not (module == "cupy" and index.isdigit())):
            raise ValueError(
                f"Unknown backend {backend!r}. Use 'numpy', 'cupy', 'cupy:1' for a second GPU, "
                "'torch', or an Array API namespace."
            )
        device = int(index) if index else device
    elif hasattr(backend, "asarray"):
        module = backend.__name__.removeprefix("array_api_compat.")
    else:
        raise TypeError(f"backend must be a name or an Array API namespace, not {backend!r}.")
    if module == "cupy":
        card = gpu.find(device)
        xp = import_module("bpxp.backend.gpu_namespace").xp
        return Backend(module, xp, card, _dtype_name(dtype))
    if module == "numpy" and device not in (None, "cpu"):
        raise ValueError(f"NumPy has no device {device!r}. For a GPU, pass backend='cupy'.")
    probe = import_module(module).empty(0, device=device)
    xp = np if module == "numpy" else compat.array_namespace(probe)
    return Backend(module, xp, compat.device(probe), _dtype_name(dtype))


def _dtype_name(dtype: Any) -> str:
    name = getattr(dtype, "__name__", str(dtype)).rpartition(".")[2]
    name = "float64" if name == "float" else name
    if name not in ("float32", "float64"):
        raise ValueError(f"dtype must be 'float32' or 'float64', not {dtype!r}.")
    return name


def to_numpy(values: Any) -> np.ndarray:
    """A host array with the values of an array of any backend, a DataFrame or nested lists."""
    if isinstance(values, np.ndarray):
        return np.asarray(values)
    if compat.is_cupy_array(values):
        return values.get()
    if compat.is_torch_array(values):
        return values.detach().cpu().numpy()
    if compat.is_array_api_obj(values) and hasattr(values, "__dlpack__"):
        host = compat.array_namespace(values).empty(0).device
        return np.from_dlpack(compat.to_device(values, host))
    return np.asarray(values)


def namespace(values: Array) -> Namespace:
    """The namespace that computes on `values`."""
    return np if isinstance(values, np.ndarray) else compat.array_namespace(values)


def beside(values: Array) -> AbstractContextManager[Any]:
    """The context for computing on an array where it lies, which may be another GPU."""
    return values.device if compat.is_cupy_array(values) else nullcontext()
