"""Removes the channels that training left dead. They are over half of the hand network's widest layers."""

import math
from collections import defaultdict

import numpy as np
import onnx

from streamer.estimators.graphs.builder import GraphBuilder, get_attributes

EXPANSION_OPERATORS = ["Conv", "Clip", "Conv", "Clip"]  # a pointwise expansion, then a depthwise convolution
POOLING_OPERATORS = ("GlobalAveragePool", "Reshape")  # between the last expansion and the fully connected heads
MAX_DEAD_FILTER_NORM = 1e-6  # L1 norm of a channel's depthwise filter, whose input is 0 to 6
CHANNEL_BLOCK_SIZE = 16  # ONNX Runtime's fast kernels take channels in blocks of up to this many


def drop_dead_channels(graph: GraphBuilder) -> GraphBuilder:
    """Prune `graph` in place and return it. Its outputs stay the same, to float rounding.

    A channel whose depthwise filter is zero has a constant value, which is folded into the next layer's bias.
    """
    consumers = defaultdict(list)
    for node in graph.nodes:
        for name in node.input:
            consumers[name].append(node)
    for node in graph.nodes:
        chain = [node]
        while len(chain) < len(EXPANSION_OPERATORS) and len(consumers[chain[-1].output[0]]) == 1:
            chain += consumers[chain[-1].output[0]]
        if [link.op_type for link in chain] != EXPANSION_OPERATORS:
            continue
        for op_type in POOLING_OPERATORS:
            if [consumer.op_type for consumer in consumers[chain[-1].output[0]]] != [op_type]:
                break
            chain += consumers[chain[-1].output[0]]
        projections = consumers[chain[-1].output[0]]
        if projections and all(_is_projection(graph, projection) for projection in projections):
            _prune_block(graph, chain, projections)
    return graph


def _is_projection(graph: GraphBuilder, node: onnx.NodeProto) -> bool:
    """Return whether `node` is a dense 1x1 convolution or a fully connected layer."""
    if node.op_type == "Conv":
        return bool(get_attributes(node)["group"] == 1 and graph.constants[node.input[1]].shape[2:] == (1, 1))
    return node.op_type == "Gemm"


def _prune_block(graph: GraphBuilder, chain: list[onnx.NodeProto], projections: list[onnx.NodeProto]) -> None:
    """Remove the dead channels from the nodes of `chain`, and from the inputs of the `projections` that read it."""
    expansion = chain[0]
    depthwise = chain[2]
    filters, depthwise_bias = (graph.constants[name] for name in depthwise.input[1:])
    if get_attributes(expansion)["group"] != 1 or get_attributes(depthwise)["group"] != len(filters):
        return
    norms = np.abs(filters).sum((1, 2, 3))
    block_count = max(math.ceil(np.count_nonzero(norms > MAX_DEAD_FILTER_NORM) / CHANNEL_BLOCK_SIZE), 1)
    kept, dead = (np.sort(indices) for indices in np.split(np.argsort(-norms), [block_count * CHANNEL_BLOCK_SIZE]))
    for name in (*expansion.input[1:], *depthwise.input[1:]):
        graph.constants[name] = graph.constants[name][kept]
    for projection in projections:
        weight, bias = (graph.constants[name] for name in projection.input[1:])
        dead_weight = weight.reshape(len(weight), -1)[:, dead]
        graph.constants[projection.input[1]] = np.ascontiguousarray(weight[:, kept])
        graph.constants[projection.input[2]] = bias + dead_weight @ depthwise_bias[dead].clip(0, 6)
    next(attribute for attribute in depthwise.attribute if attribute.name == "group").i = len(kept)
    for node in chain:
        if shape := graph.shapes.get(node.output[0]):
            graph.shapes[node.output[0]] = [len(kept), *shape[1:]]
        if node.op_type == "Reshape":
            graph.constants[node.input[1]] = np.array([-1, len(kept)], np.int64)
