import torch

from streamer.runtime.cuda import run_on_parallel_streams
from streamer.runtime.operation_counter import OperationCounter


def test_the_longest_path_has_the_longest_branch_and_no_views():
    values = torch.ones(2, 2)

    def compute():
        doubled = (2 * values).view(4)
        short, long = run_on_parallel_streams([doubled.neg, lambda: doubled.exp().log().sqrt()], "cpu")
        return short + long

    counter = OperationCounter()
    counter.count_call(compute)
    assert (counter.longest_path_count, counter.total_count) == (5, 6)
