"""The examples that put Arrow and ONNX Runtime on mappings."""

import re
import subprocess
import sys
from pathlib import Path

import numpy
import onnx
import onnxruntime

EXAMPLES = Path(__file__).parents[2] / "examples"


def example(name, *arguments):
    command = [sys.executable, EXAMPLES / name, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_arrow_scans_batches_in_place_and_fetches_only_its_columns(cluster):
    rows = 10_000_000
    said = example("arrow_scan.py", cluster.url, "--rows", rows, "--budget", "16MiB")
    assert f"took {sum(range(7, rows, 100))} cents\nthe columns were read in place" in said
    fetched, whole = map(int, re.search(r"fetched (\d+) of (\d+)", said).groups())
    assert whole * 0.55 < fetched < whole * 0.8


def test_onnx_runtime_gives_the_same_outputs_with_its_weights_mapped(cluster, tmp_path):
    random = numpy.random.default_rng(1)
    nodes, weights = [], []
    for layer in range(16):
        matrix = random.standard_normal((1024, 1024), "float32") / 32
        weights.append(onnx.numpy_helper.from_array(matrix, f"w{layer}"))
        nodes.append(onnx.helper.make_node("MatMul", [f"x{layer}", f"w{layer}"], [f"y{layer}"]))
        nodes.append(onnx.helper.make_node("Tanh", [f"y{layer}"], [f"x{layer + 1}"]))
    first, last = ([onnx.helper.make_tensor_value_info(x, 1, [4, 1024])] for x in ("x0", "x16"))
    graph = onnx.helper.make_graph(nodes, "layers", first, last, weights)
    opsets = [onnx.helper.make_opsetid("", 17)]
    model, inputs, outputs = (tmp_path / name for name in ("m.onnx", "in.npz", "out.npz"))
    onnx.save(onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8), model)
    feed = {"x0": random.standard_normal((4, 1024), "float32")}
    numpy.savez(inputs, **feed)
    [expected] = onnxruntime.InferenceSession(model).run(None, feed)

    for _ in range(2):
        said = example("onnx_weights.py", cluster.url, model, inputs, outputs, "--budget", "16MiB")
        numpy.testing.assert_allclose(numpy.load(outputs)["x16"], expected, atol=1e-5)
        fetched, kept = map(int, re.findall(r"\d+", said))
        assert fetched >= 64 and kept <= 16
        model.write_bytes(b"The second run has the pool alone.")
        outputs.unlink()
