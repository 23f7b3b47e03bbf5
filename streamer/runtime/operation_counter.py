"""Counts the tensor operations of a function that a GPU would capture as a graph. It needs no GPU."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from torch.utils._python_dispatch import TorchDispatchMode

# While this is set, a function from `capture_cuda_graph` hands each call to it instead of running it.
GRAPH_INTERCEPTOR: ContextVar[Callable[[Callable[[], Any]], Any] | None] = ContextVar("interceptor", default=None)


class OperationCounter(TorchDispatchMode):
    """Counts operations other than views. A Triton convolution counts as one, through the allocation of its output.

    Attributes:
        total_count: All operations.
        longest_path_count: Those that run in series. Of parallel streams, only the longest counts.
    """

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.total_count = 0
        self.longest_path_count = 0

    def count_call(self, function: Callable[[], object]) -> None:
        """Call `function`, and add its operations to the counts."""
        token = ACTIVE_COUNTER.set(self)
        try:
            with self:
                function()
        finally:
            ACTIVE_COUNTER.reset(token)

    def run_branches[T](self, functions: Sequence[Callable[[], T]]) -> list[T]:
        """Call `functions` in sequence, and count them as parallel branches."""
        fork_count = self.longest_path_count
        join_count = fork_count
        results = []
        for function in functions:
            self.longest_path_count = fork_count
            results.append(function())
            join_count = max(join_count, self.longest_path_count)
        self.longest_path_count = join_count
        return results

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if not operator.is_view and operator.__name__ != "_unsafe_view.default":
            self.total_count += 1
            self.longest_path_count += 1
        return operator(*args, **(kwargs or {}))


ACTIVE_COUNTER: ContextVar[OperationCounter | None] = ContextVar("counter", default=None)
