"""Writes small ONNX files from ONNX's textual syntax."""

import onnx


def write_onnx(path, graph_text, constants=None, opset=23, **save_options):
    """Save the graph `graph_text`, with the arrays in `constants` as initializers, and return `path`."""
    header = f'<ir_version: 10, opset_import: ["": {opset}, "com.microsoft": 1, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} graph {graph_text}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(array, name) for name, array in (constants or {}).items()
    )
    onnx.save(model, path, **save_options)
    return path
