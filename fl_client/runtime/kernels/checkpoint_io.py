"""Ops that read and write files, all of them inside the run's workspace."""

from collections.abc import Mapping, Sequence

import numpy as np

from fl_client.checkpoints import appended, tf_v1
from fl_client.checkpoints.slices import Region, SavedSlice
from fl_client.checkpoints.stored import SavedFile
from fl_client.common.errors import KernelError
from fl_client.common.limits import Limits
from fl_client.common.tensors import DType, Tensor, describe, dtype_name, string_scalar, strings
from fl_client.runtime.context import RunContext
from fl_client.runtime.kernels.registry import acts


def _restore(saved: Mapping[str, Tensor], name: str, spec: bytes, dtype: DType) -> Tensor:
    if name not in saved:
        raise KernelError(f"the checkpoint has no tensor {name!r}")
    tensor = saved[name]
    if tensor.dtype != dtype:
        found = describe(tensor.dtype, tensor.shape)
        raise KernelError(f"checkpoint tensor {name!r} is {found}, but the plan restores {dtype_name(dtype)}")
    if not spec:
        return tensor
    region = _region(name, spec)
    if region.full_shape != tensor.shape:
        raise KernelError(f"checkpoint tensor {name!r} has shape {list(tensor.shape)}, not {list(region.full_shape)}")
    return tensor[region.index]


def _region(name: str, spec: bytes) -> Region:
    try:
        return Region.parse(spec)
    except ValueError as error:
        raise KernelError(f"tensor {name!r}: {error}") from None


@acts("RestoreV2", takes=["dtypes", "run"], returns_many=True)
def restore(path: Tensor, names: Tensor, specs: Tensor, *, dtypes: tuple[DType, ...], run: RunContext) -> list[Tensor]:
    saved = run.workspace.read_checkpoint(path.item())
    wanted = zip(names.ravel().tolist(), specs.ravel().tolist(), dtypes, strict=True)
    return [_restore(saved, name.decode(), spec, dtype) for name, spec, dtype in wanted]


@acts("RestoreSlice", takes=["dt", "run"])
def restore_slice(path: Tensor, name: Tensor, spec: Tensor, *, dt: DType, run: RunContext) -> Tensor:
    return restore(path, name, spec, dtypes=(dt,), run=run)[0]


@acts("Restore", takes=["dt", "run"])
def restore_whole(path: Tensor, name: Tensor, *, dt: DType, run: RunContext) -> Tensor:
    return restore_slice(path, name, string_scalar(b""), dt=dt, run=run)


def _encode(names: Tensor, specs: Tensor, tensors: Sequence[Tensor], limits: Limits) -> SavedFile:
    if not names.size == specs.size == len(tensors):
        raise KernelError("it needs one name and one slice for each tensor")
    sizes = (sum(map(len, x.flat)) if x.dtype.hasobject else x.nbytes for x in tensors)
    limits.check("output_bytes", sum(sizes), "what the plan saves", KernelError)
    # The file holds the arrays themselves. A read-only one may be the host's, or a view of a file, and so can change.
    kept = [np.require(x, requirements=["C_CONTIGUOUS", "WRITEABLE", "ENSUREARRAY"]) for x in tensors]
    named = zip((name.decode() for name in names.ravel().tolist()), specs.ravel().tolist(), kept, strict=True)
    slices = [
        SavedSlice(name, _region(name, spec), x) if spec else SavedSlice.whole(name, x) for name, spec, x in named
    ]
    whole = None if any(specs.flat) else {part.name: part.values for part in sorted(slices, key=lambda x: x.name)}
    try:
        return SavedFile(*tf_v1.pieces(slices), tensors=whole)
    except ValueError as error:
        raise KernelError(str(error)) from None


@acts("SaveSlices", takes=["run"], returns_many=True)
def save_slices(path: Tensor, names: Tensor, specs: Tensor, *tensors: Tensor, run: RunContext) -> tuple[()]:
    run.workspace.write(path.item(), _encode(names, specs, tensors, run.limits))
    return ()


@acts("Save", takes=["run"], returns_many=True)
def save(path: Tensor, names: Tensor, *tensors: Tensor, run: RunContext) -> tuple[()]:
    return save_slices(path, names, strings(b"" for _ in tensors), *tensors, run=run)


@acts("AppendSlices", takes=["run"], returns_many=True)
def append_slices(path: Tensor, names: Tensor, specs: Tensor, *tensors: Tensor, run: RunContext) -> tuple[()]:
    table = bytes(_encode(names, specs, tensors, run.limits))
    run.workspace.append(path.item(), lambda start: appended.frame(table, start))
    return ()


@acts("MergeAppendedSlices", takes=["run"], returns_many=True)
def merge_appended_slices(path: Tensor, *, run: RunContext) -> tuple[()]:
    if content := run.workspace.read(path.item()):
        try:
            merged = tf_v1.encode(part.read() for part in appended.scan(content))
        except ValueError as error:
            raise KernelError(f"the appended slices cannot be merged: {error}") from None
        run.workspace.write(path.item(), merged)
    return ()


@acts("ReadFile", shaped_by=(), takes=["run"])
def read_file(path: Tensor, *, run: RunContext) -> Tensor:
    return string_scalar(run.workspace.read(path.item()))


@acts("WriteFile", takes=["run"], returns_many=True)
def write_file(path: Tensor, content: Tensor, *, run: RunContext) -> tuple[()]:
    run.workspace.write(path.item(), content.item())
    return ()


@acts("DeleteFile", takes=["run"], returns_many=True)
def delete_file(path: Tensor, *, run: RunContext) -> tuple[()]:
    run.workspace.delete_file(path.item())
    return ()


@acts("DeleteDir", takes=["run"], returns_many=True)
def delete_directory(path: Tensor, recursively: Tensor, *, run: RunContext) -> tuple[()]:
    run.workspace.delete_directory(path.item(), recursively=bool(recursively))
    return ()
