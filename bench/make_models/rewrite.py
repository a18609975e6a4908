"""Models that ONNX Runtime's tools make from an earlier model in the same folder."""
# mypy: disable-error-code="import-untyped"

import tempfile
from pathlib import Path

import onnx
from onnxruntime import quantization
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.transformers.onnx_model import OnnxModel
from onnxruntime.transformers.optimizer import optimize_model

from bench.cases import Case, Tensors, made_case
from bench.make_models.pictures import pictures


def source(name: str, path: Path) -> Case:
    case = made_case(path.parent, name)
    if not case.path.exists():
        raise FileNotFoundError(f"{path.stem} is made from {name}: make that first")
    return case


class CalibrationPictures:
    def __init__(self) -> None:
        self.remaining = iter(pictures(8, seed=3))

    def get_next(self) -> Tensors | None:
        picture = next(self.remaining, None)
        return None if picture is None else {"input": picture[None]}


def static_int8(name: str, path: Path) -> Tensors:
    """Per-channel QDQ with unsigned activations: signed ones put ONNX Runtime on a slow path."""
    case = source(name, path)
    with tempfile.TemporaryDirectory() as scratch:
        prepared = Path(scratch) / "prepared.onnx"
        quantization.quant_pre_process(case.path, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            path,
            CalibrationPictures(),
            quant_format=quantization.QuantFormat.QDQ,
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
    return case.make_inputs()


def dynamic_int8(name: str, path: Path) -> Tensors:
    case = source(name, path)
    quantization.quantize_dynamic(case.path, path, weight_type=quantization.QuantType.QInt8)
    return case.make_inputs()


def four_bit_weights(name: str, path: Path) -> Tensors:
    case = source(name, path)
    quantizer = MatMulNBitsQuantizer(str(case.path), block_size=32, is_symmetric=False)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))
    return case.make_inputs()


def float16(name: str, path: Path) -> Tensors:
    """The weights and activations are float16, and the inputs and outputs stay float32."""
    case = source(name, path)
    model = OnnxModel(onnx.load(case.path))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(path))
    return case.make_inputs()


def fused_transformer(name: str, path: Path) -> Tensors:
    case = source(name, path)
    optimize_model(str(case.path), model_type="bert", opt_level=0).save_model_to_file(str(path))
    return case.make_inputs()
