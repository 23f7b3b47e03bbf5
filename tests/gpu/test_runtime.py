import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch

from streamer.runtime.cuda import (
    capture_cuda_graph,
    compile_for_cuda,
    exclude_capture,
    run_on_parallel_streams,
    use_own_stream,
)


def test_a_replayed_graph_reads_new_arguments_and_keeps_earlier_results():
    replay = capture_cuda_graph(lambda image, gain, state, offset: image * gain + state + offset, "cuda")
    cases = [(3, 1), (3, 1), (5, 1), (3, 2), (3, 1)]
    results = [
        replay(np.full(size, index, np.uint8), np.array(0.5), torch.full([size], 10.0 * index, device="cuda"), offset)
        for index, (size, offset) in enumerate(cases)
    ]
    expected = [[10.5 * index + offset] * size for index, (size, offset) in enumerate(cases)]
    assert [result.tolist() for result in results] == expected


def test_nested_parallel_streams_are_captured_with_their_gradients():
    def differentiate_power(values, exponent):
        values = values.detach().requires_grad_()
        return torch.autograd.grad((values**exponent).sum(), values)[0]

    def sum_derivatives(values, exponents):
        return sum(run_on_parallel_streams([partial(differentiate_power, values, n) for n in exponents], "cuda"))

    def compute(values):
        return sum(run_on_parallel_streams([partial(sum_derivatives, values + 1, n) for n in ((1, 2), (3, 4))], "cuda"))

    replay = capture_cuda_graph(compute, "cuda")
    for seed in range(3):
        values = np.random.default_rng(seed).random(1_000_000)
        expected = sum(n * (values + 1) ** (n - 1) for n in (1, 2, 3, 4))
        np.testing.assert_allclose(replay(values).cpu().numpy(), expected, rtol=1e-5)


def test_captures_succeed_while_another_thread_synchronizes_the_device():
    stop = threading.Event()

    def synchronize_repeatedly():
        use_own_stream("cuda")
        while not stop.is_set():
            with exclude_capture():
                assert torch.ones(1000, device="cuda").sum().item() == 1000
                torch.cuda.synchronize()  # invalidates any capture in progress

    replay = capture_cuda_graph(lambda values: sum(values * factor for factor in range(50)), "cuda")
    with ThreadPoolExecutor(1) as pool:
        background = pool.submit(synchronize_repeatedly)
        try:
            results = [replay(np.ones(size)).tolist() for size in range(1, 25)]
        finally:
            stop.set()
        background.result()
    assert results == [[1225.0] * size for size in range(1, 25)]


def test_a_compiled_function_matches_eager_execution_inside_a_graph(recwarn):
    def normalize(values):
        return (values / values.norm()).clamp(max=0.1)

    replay = capture_cuda_graph(compile_for_cuda(normalize), "cuda")
    for size in (40, 70):
        values = torch.rand(size, size + 1, device="cuda")
        torch.testing.assert_close(replay(values), normalize(values))
    assert not [warning for warning in recwarn if "torch.compile failed" in str(warning.message)]
