"""Type aliases for the arrays that cross module boundaries."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
Rgb = NDArray[Any]  # (height, width, 3), uint8
