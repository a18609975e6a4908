"""Runs a .tflite file in TFLite's interpreter, with Marquet as its delegate.

python examples/run_with_delegate.py model.tflite -o backends=GpuAcc,CpuAcc --compare-with-tflite

It needs the package ai-edge-litert or tflite-runtime. Inputs that no .npy file gives are random.
"""

import argparse
import importlib
import importlib.util
import statistics
import sys
import time
from typing import Any

import marquet
import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]


def random_input(details: dict[str, Any], rng: np.random.Generator) -> Array:
    """Integers that are not quantised may be indices, so they are 0."""
    array: Array = np.zeros(details["shape"], details["dtype"])
    if array.dtype.kind == "f":
        array[...] = rng.random(array.shape)
    elif details["quantization"][0] and array.itemsize <= 2:
        limits = np.iinfo(array.dtype)
        array[...] = rng.integers(limits.min, limits.max, array.shape, endpoint=True)
    return array


def run(interpreter: Any, inputs: list[Array], iterations: int) -> tuple[list[Array], float]:
    """The last iteration's outputs, and the median time in milliseconds."""
    indices = [details["index"] for details in interpreter.get_input_details()]
    for index, array in zip(indices, inputs, strict=True):
        interpreter.resize_tensor_input(index, array.shape)
    interpreter.allocate_tensors()
    times = []
    for _ in range(iterations):
        for index, array in zip(indices, inputs, strict=True):
            interpreter.set_tensor(index, array)
        start = time.perf_counter()
        interpreter.invoke()
        times.append(time.perf_counter() - start)
    outputs = [interpreter.get_tensor(details["index"]) for details in interpreter.get_output_details()]
    return outputs, 1e3 * statistics.median(times)


def difference(ours: Array, theirs: Array) -> str:
    if ours.shape != theirs.shape:
        return f"TFLite's has the shape {theirs.shape}"
    if ours.dtype.kind in "SO":
        return f"{np.count_nonzero(ours != theirs)} strings differ from TFLite's"
    errors = np.abs(ours.astype(np.complex128) - theirs)
    root_mean_square = np.sqrt(np.sum(errors**2) / max(errors.size, 1))
    return (
        f"largest difference from TFLite {errors.max(initial=0):.3g}, root mean square {root_mean_square:.3g}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Runs a TFLite model through Marquet's delegate.")
    parser.add_argument("model")
    parser.add_argument("-i", "--input", action="append", default=[], help="a .npy file for the next input")
    parser.add_argument(
        "-o", "--option", action="append", default=[], metavar="KEY=VALUE", help="the delegate's"
    )
    parser.add_argument("-I", "--iterations", type=int, default=1)
    parser.add_argument("--compare-with-tflite", action="store_true", help="also run it without the delegate")
    arguments = parser.parse_args()
    if arguments.iterations < 1:
        parser.error("there must be at least one iteration")
    package = next(filter(importlib.util.find_spec, ["ai_edge_litert", "tflite_runtime"]), None)
    if package is None:
        sys.exit("This needs TFLite's interpreter: pip install ai-edge-litert")
    tflite = importlib.import_module(f"{package}.interpreter")

    options = {key: value for key, _, value in (option.partition("=") for option in arguments.option)}
    delegate = tflite.load_delegate(marquet.delegate_path(), options)
    interpreter = tflite.Interpreter(arguments.model, experimental_delegates=[delegate])

    wanted = interpreter.get_input_details()
    if len(arguments.input) > len(wanted):
        parser.error(f"the model has only {len(wanted)} inputs")
    rng = np.random.default_rng(0)
    inputs = [np.load(path) for path in arguments.input]
    inputs += [random_input(details, rng) for details in wanted[len(inputs) :]]

    outputs, milliseconds = run(interpreter, inputs, arguments.iterations)
    names = [details["name"] for details in interpreter.get_output_details()]
    for name, array in zip(names, outputs, strict=True):
        print(f"{name}: {array.dtype} {array.shape} {np.array2string(array.ravel(), threshold=8)}")
    print(f"with the delegate: {milliseconds:.3f} ms")
    if arguments.compare_with_tflite:
        expected, milliseconds = run(tflite.Interpreter(arguments.model), inputs, arguments.iterations)
        print(f"TFLite alone: {milliseconds:.3f} ms")
        for name, ours, theirs in zip(names, outputs, expected, strict=True):
            print(f"{name}: {difference(ours, theirs)}")


if __name__ == "__main__":
    try:
        main()
    except (OSError, RuntimeError, ValueError) as error:
        sys.exit(str(error))
