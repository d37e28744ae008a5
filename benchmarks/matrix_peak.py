"""Prints this machine's peak in float32 operations a second, as NumPy's BLAS reaches it in a large matrix product."""

import timeit

import numpy as np

SIDE = 2048


def main() -> None:
    square = np.ones((SIDE, SIDE), np.float32)
    print(2 * SIDE**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=10)))


if __name__ == "__main__":
    main()
