"""Runs a TFLite file through the delegate, in either runtime's interpreter.

As a program it does pickled jobs in tflite-runtime, which needs NumPy 1 and so a process of its own.
"""

import importlib
import pickle
import sys

import numpy as np

WHOLE = {"disable-tflite-runtime-fallback": True}


def count_partitions(runtime):
    return sum(runtime.NodeName(index) == "DELEGATE" for index in range(runtime.NumNodes()))


class Delegated:
    """Takes and gives lists of arrays, in the file's order. XNNPACK is on unless `plain` is set."""

    def __init__(self, library, content, options=None, *, plain=False, package="ai_edge_litert", **more):
        tflite = importlib.import_module(f"{package}.interpreter")
        if isinstance(library, str):
            library = tflite.load_delegate(library, {"number-of-threads": 1, **(options or {})})
        if plain:
            more["experimental_op_resolver_type"] = tflite.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        self.interpreter = tflite.Interpreter(model_content=content, experimental_delegates=[library], **more)
        # XNNPACK adds its nodes only when the tensors are allocated.
        self.partitions = count_partitions(self.interpreter._interpreter)
        self.interpreter.allocate_tensors()

    def resize(self, shapes):
        for details, shape in zip(self.interpreter.get_input_details(), shapes, strict=True):
            self.interpreter.resize_tensor_input(details["index"], shape)
        self.interpreter.allocate_tensors()

    def output_shapes(self):
        return [tuple(details["shape"]) for details in self.interpreter.get_output_details()]

    def run(self, arrays):
        inputs = list(zip(self.interpreter.get_input_details(), arrays, strict=True))
        if any(tuple(details["shape"]) != array.shape for details, array in inputs):
            self.resize([array.shape for array in arrays])
        for details, array in inputs:
            self.interpreter.set_tensor(details["index"], array)
        self.interpreter.invoke()
        return [self.output(details) for details in self.interpreter.get_output_details()]

    def output(self, details):
        is_text = details["dtype"] == np.bytes_
        if 0 in details["shape"]:
            return np.zeros(details["shape"], object if is_text else details["dtype"])
        array = self.interpreter.get_tensor(details["index"])
        return (
            np.array([text.decode() for text in array.flat], object).reshape(array.shape)
            if is_text
            else array
        )


def do_in_old_runtime(library, content, options, steps):
    """The number of partitions and each step's outputs, or None for a file that the runtime refuses."""
    try:
        importlib.import_module("tflite_runtime.interpreter").Interpreter(model_content=content)
    except ValueError:
        return None
    try:
        delegated = Delegated(library, content, options, package="tflite_runtime")
        return delegated.partitions, [delegated.run(arrays) for arrays in steps]
    except (RuntimeError, ValueError) as error:
        return str(error)


if __name__ == "__main__":
    jobs = pickle.load(sys.stdin.buffer)
    pickle.dump([do_in_old_runtime(sys.argv[1], *job) for job in jobs], sys.stdout.buffer)
