"""Complex numbers and Fourier transforms."""

import numpy as np

from fl_client.common.errors import KernelError
from fl_client.common.tensors import Tensor
from fl_client.runtime.kernels.registry import computes


@computes("Complex")
def complex_(real: Tensor, imaginary: Tensor) -> Tensor:
    result = np.empty(np.broadcast_shapes(real.shape, imaginary.shape), np.promote_types(real.dtype, np.complex64))
    result.real, result.imag = real, imaginary
    return result


@computes("Real")
def real_part(x: Tensor) -> Tensor:
    return np.array(np.real(x))


@computes("Imag")
def imaginary_part(x: Tensor) -> Tensor:
    return np.array(np.imag(x))


@computes("Conj")
def conjugate(x: Tensor) -> Tensor:
    return np.conj(x)


@computes("Angle")
def angle(x: Tensor) -> Tensor:
    return np.arctan2(x.imag, x.real)


def _register_transforms(suffix: str, rank: int) -> None:
    axes = tuple(range(-rank, 0))

    def checked(lengths: Tensor) -> list[int]:
        if lengths.shape != (rank,) or lengths.min() < 1:
            raise KernelError("it needs a positive length for each axis that it transforms")
        return lengths.tolist()

    @computes(f"FFT{suffix}")
    def forward(x: Tensor) -> Tensor:
        return np.fft.fftn(x, axes=axes)

    @computes(f"IFFT{suffix}")
    def inverse(x: Tensor) -> Tensor:
        return np.fft.ifftn(x, axes=axes)

    @computes(f"RFFT{suffix}", shaped_by=["lengths"])
    def forward_from_real(x: Tensor, lengths: Tensor) -> Tensor:
        return np.fft.rfftn(x, checked(lengths), axes)

    @computes(f"IRFFT{suffix}", shaped_by=["lengths"])
    def inverse_to_real(x: Tensor, lengths: Tensor) -> Tensor:
        return np.fft.irfftn(x, checked(lengths), axes)


_register_transforms("", 1)
_register_transforms("2D", 2)
_register_transforms("3D", 3)
