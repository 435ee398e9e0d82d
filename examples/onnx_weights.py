"""Runs an ONNX model with ONNX Runtime while its weights stay in the pool.

    python examples/onnx_weights.py farspan://HOST:PORT model.onnx inputs.npz outputs.npz

The first run stores the large weights under the file's name, with a graph that takes them as
inputs. ONNX Runtime copies and repacks a graph's own weights, but uses its inputs where they are.
"""

import argparse
import json
from pathlib import Path

import farspan
import numpy
import onnx
import onnxruntime

LEAST_BYTES = 64 << 10
PAGE_BYTES = 4096


def store(pool: farspan.Pool, path: Path) -> None:
    model = onnx.load(path)
    places = {}
    with pool.create_scratch(0) as region:
        for tensor in list(model.graph.initializer):
            array = onnx.numpy_helper.to_array(tensor)
            if array.nbytes < LEAST_BYTES:
                continue
            offset = -(-region.size // PAGE_BYTES) * PAGE_BYTES
            region.grow(offset + array.nbytes)
            region.write(offset, array)
            places[tensor.name] = (offset, array.dtype.name, array.shape)
            if all(given.name != tensor.name for given in model.graph.input):
                make = onnx.helper.make_tensor_value_info
                model.graph.input.append(make(tensor.name, tensor.data_type, tensor.dims))
            model.graph.initializer.remove(tensor)
        model.doc_string = json.dumps(places)
        graph = model.SerializeToString()
        end = region.size
        region.grow(end + len(graph) + 8)
        region.write(end, graph + len(graph).to_bytes(8, "little"))
        region.publish(path.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pool")
    for name in ("model", "inputs", "outputs"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--budget", default="64MiB")
    options = parser.parse_args()

    with farspan.connect(options.pool) as pool:
        if all(known.name != options.model.name for known in pool.list()):
            store(pool, options.model)
        region = pool.open(options.model.name)
        length = int.from_bytes(region.read(region.size - 8, 8), "little")
        graph = region.read(region.size - 8 - length, length)
        mapping = region.map(options.budget)
        feed = dict(numpy.load(options.inputs))
        places = json.loads(onnx.load_from_string(graph).doc_string)
        for name, (offset, dtype, shape) in places.items():
            feed[name] = numpy.ndarray(shape, dtype, mapping, offset)

        session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
        names = [output.name for output in session.get_outputs()]
        numpy.savez(options.outputs, **dict(zip(names, session.run(names, feed), strict=True)))
        stats = mapping.stats()
        print(f"fetched {stats.bytes_read >> 20} MiB, and kept {stats.resident_bytes >> 20}")


if __name__ == "__main__":
    main()
