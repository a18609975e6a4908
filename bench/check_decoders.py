"""Checks Marquet against ONNX Runtime on the models of `bench.make_decoders`. Exits with 1 on a mismatch."""
# mypy: disable-error-code="import-untyped"

import argparse
import json
import sys
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import marquet
import numpy as np
import onnx
import onnxruntime

from bench.agreement import FLOAT16_LIMIT, FLOAT_LIMIT, distance, largest_error, rms_error
from bench.cases import Array, Tensors, matches
from bench.onnxruntime_decoder import OnnxRuntimeDecoder, Step, cross_caches, past_name

PROMPT = [1, 17, 203, 5, 88, 140, 9, 311, 64, 17, 250]
STEPS = 100
"""Enough to pass the models' windows, and the length at which they change their rotary tables."""
ROUNDING_LIMIT = 2
"""With int8 activations, Marquet may be this many times as far from the exact result as ONNX Runtime is."""

Run = Callable[[Tensors], Tensors]


class Disagreement(Exception):
    pass


def needs_fixed_caches(graph: onnx.GraphProto) -> bool:
    return any(node.op_type == "SparseAttention" for node in graph.node)


def peer(source: bytes) -> Step:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    # It trusts declared shapes, and some in the float16 models are wrong.
    options.enable_mem_reuse = False
    # Otherwise it rounds the activations of a product with dequantised weights to int8.
    options.add_session_config_entry("session.qdq_matmulnbits_accuracy_level", "1")
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    in_place = needs_fixed_caches(onnx.load_from_string(source).graph)

    def run(inputs: Tensors) -> Tensors:
        binding = session.io_binding()
        values = {name: onnxruntime.OrtValue.ortvalue_from_numpy(array) for name, array in inputs.items()}
        for name, value in values.items():
            binding.bind_ortvalue_input(name, value)
        for name in names:
            if in_place and name.startswith("present"):
                binding.bind_ortvalue_output(name, values[past_name(name, inputs)])
            else:
                binding.bind_output(name)
        session.run_with_iobinding(binding)
        return {name: value.numpy().copy() for name, value in zip(names, binding.get_outputs(), strict=True)}

    return replace(Step.of(session), run=run)


def with_float_activations(path: Path) -> bytes:
    model = onnx.load(path)
    for node in model.graph.node:
        for attribute in node.attribute:
            if attribute.name == "accuracy_level":
                attribute.i = 1
    return bytes(model.SerializeToString())


def empty_caches(path: Path) -> Tensors:
    """The builder leaves the heads' size open, and Gemma 4's differs by layer."""
    graph = onnx.load(path, load_external_data=False).graph
    settings = json.loads((path.parent / "genai_config.json").read_text())["model"]["decoder"]
    ports = {value.name: value.type.tensor_type for value in [*graph.input, *graph.value_info]}
    head_sizes: dict[str, int] = {}
    for node in graph.node:
        if node.op_type == "GroupQueryAttention":
            heads = next(attribute.i for attribute in node.attribute if attribute.name == "num_heads")
            head_sizes |= dict.fromkeys(
                node.input[3:5], ports[node.output[0]].shape.dim[-1].dim_value // heads
            )
    window = settings.get("sliding_window", {}).get("window_size", 0)
    caches = {}
    for name in (value.name for value in graph.input if value.name.startswith("past")):
        open_sizes = {
            "batch_size": 1,
            "past_sequence_length": len(PROMPT) + STEPS if needs_fixed_caches(graph) else 0,
            "past_sliding_length": window + len(PROMPT),
            "kv_cache_dim": head_sizes.get(name, settings["head_size"]),
        }
        shape = [axis.dim_value or open_sizes[axis.dim_param] for axis in ports[name].shape.dim]
        caches[name] = np.zeros(shape, onnx.helper.tensor_dtype_to_np_dtype(ports[name].elem_type))
    return caches


def converse(step: Step, caches: Tensors, script: list[int] | None = None) -> Array:
    """The logits of a prompt and of each later token, which is the script's or else the likeliest."""
    # ONNX Runtime writes to a cache of fixed size in place.
    decoder = OnnxRuntimeDecoder([step], {name: array.copy() for name, array in caches.items()})
    logits = [*decoder.feed(PROMPT)]
    for index in range(STEPS - 1):
        logits.extend(decoder.feed([script[index] if script else int(logits[-1].argmax())]))
    return np.stack(logits)


def compare(path: Path, threads: int, results_of: Callable[[Run], Tensors], exact: Tensors) -> str:
    """Holds float arithmetic to a tight limit, and then the file as it is to ONNX Runtime's own rounding."""
    error = distance(
        results_of(marquet.load(with_float_activations(path), threads=threads).run), exact, largest_error
    )
    limit = FLOAT16_LIMIT if any(array.dtype == np.float16 for array in exact.values()) else FLOAT_LIMIT
    if error > limit:
        raise Disagreement(f"{path.name} differs by {error:.1e} with float activations")
    ours = distance(results_of(marquet.load(path, threads=threads).run), exact, rms_error)
    theirs = distance(results_of(peer(onnx.load(path).SerializeToString()).run), exact, rms_error)
    if ours > max(ROUNDING_LIMIT * theirs, limit):
        raise Disagreement(f"{path.name} is {ours:.1e} from the exact result, and ONNX Runtime {theirs:.1e}")
    return f"{path.stem} {error:.1e}"


def check(folder: Path, threads: int) -> str:
    path, fixed, errors = folder / "model.onnx", {}, []
    if (encoder := folder / "encoder.onnx").exists():
        audio = {"audio_features": np.random.default_rng(0).standard_normal((1, 80, 3000), np.float32)}
        encoded = peer(with_float_activations(encoder)).run(audio)
        errors.append(compare(encoder, threads, lambda run: run(audio), encoded))
        path = folder / "decoder.onnx"
        fixed = cross_caches(encoded)
    source = with_float_activations(path)
    step, caches = peer(source), empty_caches(path) | fixed
    exact = converse(step, caches)
    greedy = exact[-STEPS:].argmax(axis=1).tolist()

    def scripted(run: Run) -> Tensors:
        return {"logits": converse(replace(step, run=run), caches, greedy)}

    errors.append(compare(path, threads, scripted, {"logits": exact}))
    decoder = marquet.load(source, threads=threads).decoder(max_length=len(PROMPT) + STEPS, inputs=fixed)
    if list(decoder.generate(PROMPT, max_tokens=STEPS, temperature=0)) != greedy:
        raise Disagreement("the decoder generates other tokens")
    return f"agrees ({', '.join(errors)})"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.check_decoders", description=__doc__)
    parser.add_argument("folder", type=Path, help="has a folder for each model")
    parser.add_argument("names", nargs="*", help="names or globs (default: all)")
    parser.add_argument("--threads", type=int, default=2, help="(%(default)s)")
    options = parser.parse_args()
    folders = [path.parent for path in sorted(options.folder.glob("*/genai_config.json"))]
    if not (folders := [folder for folder in folders if matches(folder.name, options.names)]):
        parser.error(f"no model in {options.folder} matches: run `python -m bench.make_decoders`")
    failed = False
    for folder in folders:
        try:
            outcome = check(folder, options.threads)
        except Exception as error:
            outcome, failed = f"{type(error).__name__}: {error}", True
        print(f"{folder.name}: {outcome}", flush=True)
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
