from itertools import product

import numpy as np

from bench.tflite_writer import Tensor, constant, options, variable

from .case import (
    F32,
    I8,
    I16,
    I32,
    NONE,
    RELU,
    RELU1,
    RELU6,
    TANH,
    bias_for,
    case,
    fixed,
    given,
    result,
    rng,
    symmetric,
)

BATCH, STEPS, INPUT, CELLS = 2, 4, 19, 8
FORMS = ["", "coupled", "peephole", "projection", "norm", "coupled peephole projection norm"]


def sequence(time_major, dtype=F32, size=INPUT):
    return given((STEPS, BATCH, size) if time_major else (BATCH, STEPS, size), dtype, -1, 1.2)


def matrix(shape, quantized):
    return symmetric(shape, most=0.5) if quantized else fixed(shape, F32, -0.5, 0.5)


def lstm_operands(form, quantized=False, integer=False):
    """The 17 weights, the two states and the four normalisations."""
    # LiteRT's integer kernel takes the peepholes to be as many as the outputs.
    outputs = 5 if "projection" in form and not (integer and "peephole" in form) else CELLS

    def gates(make, count=4, wanted=True):
        return [make() if wanted and (gate > 0 or "coupled" not in form) else None for gate in range(count)]

    def bias(count=CELLS):
        return constant(rng.integers(-9000, 9000, count), I32, (1e-5, 0)) if integer else fixed([count])

    def vector():
        return fixed([CELLS], I16 if integer else F32)

    weights = gates(lambda: matrix((CELLS, INPUT), quantized)) + gates(
        lambda: matrix((CELLS, outputs), quantized)
    )
    weights += gates(
        (lambda: symmetric([CELLS])) if quantized and not integer else vector, 3, "peephole" in form
    )
    weights += gates(bias)
    weights += [matrix((outputs, CELLS), quantized), bias(outputs)] if "projection" in form else [None, None]
    states = [variable((BATCH, outputs)), variable((BATCH, CELLS))]
    if integer:
        states = [variable((BATCH, outputs), I8, (1 / 128, 3)), variable((BATCH, CELLS), I16, (2**-11, 0))]
    return weights, states, gates(vector, 4, "norm" in form)


def lstm_cases():
    for form, kind, time_major in product(
        FORMS, ["float", "symmetric", "asymmetric", "integer"], [False, True]
    ):
        integer = kind == "integer"
        weights, states, norms = lstm_operands(form, kind != "float", integer)
        settings = {
            "fusedActivationFunction": TANH,
            "cellClip": 0.9 * time_major,
            "projClip": 0.5 * time_major,
        }
        settings["asymmetricQuantizeInputs"] = kind == "asymmetric"
        inner = [Tensor(I16, (0,), (2**-12 * 1.3, 0)) for _ in range(4)] + [Tensor(I8, (0,), (1 / 128, 3))]
        more = {"intermediates": inner if integer else (), "runs": 3, "steps": 0}
        y = Tensor(I8, (), states[0].scaling) if integer else result()
        inputs = [sequence(time_major, I8 if integer else F32), *weights, *states, *norms]
        yield case(
            "UNIDIRECTIONAL_SEQUENCE_LSTM",
            inputs,
            y,
            options("UnidirectionalSequenceLSTM", timeMajor=time_major, **settings),
            **more,
        )
        if time_major:
            x = given((BATCH, INPUT), I8 if integer else F32, -1, 1.2)
            yield case("LSTM", [x, *inputs[1:]], y, options("LSTM", **settings), **more)
    for activation in [RELU, RELU1, RELU6]:
        weights, states, _ = lstm_operands("")
        settings = options("UnidirectionalSequenceLSTM", fusedActivationFunction=activation)
        yield case(
            "UNIDIRECTIONAL_SEQUENCE_LSTM", [sequence(False), *weights, *states], result(), settings, runs=2
        )
    weights, states, _ = lstm_operands("")
    weights[4:8] = [fixed([CELLS]) for _ in range(4)]
    settings = options(
        "UnidirectionalSequenceLSTM", fusedActivationFunction=TANH, diagonalRecurrentTensors=True
    )
    yield case(
        "UNIDIRECTIONAL_SEQUENCE_LSTM", [sequence(False), *weights, *states], result(), settings, runs=2
    )


def long_integer_lstm_cases():
    """Several vectors of cells, more steps than are multiplied at once, and gates that saturate."""
    steps, cells = 27, 37
    for most, cell_bits in [(0.2, 9), (2.0, 12), (0.5, 15)]:
        weights = [symmetric((cells, depth), most=most) for depth in [INPUT] * 4 + [cells] * 4]
        biases = [constant(rng.integers(-9000, 9000, cells), I32, (1e-5, 0)) for _ in range(4)]
        hidden = variable((BATCH, cells), I8, (1 / 128, -5))
        states = [hidden, variable((BATCH, cells), I16, (2**-cell_bits, 0))]
        yield case(
            "UNIDIRECTIONAL_SEQUENCE_LSTM",
            [
                given((BATCH, steps, INPUT), I8, -1, 1.2),
                *weights,
                *[None] * 3,
                *biases,
                None,
                None,
                *states,
                *[None] * 4,
            ],
            Tensor(I8, (), hidden.scaling),
            options("UnidirectionalSequenceLSTM", fusedActivationFunction=TANH),
            intermediates=[Tensor(I16, (0,), (2**-12, 0)) for _ in range(4)]
            + [Tensor(I8, (0,), hidden.scaling)],
            runs=2,
            steps=0,
        )


def basic_lstm_cases():
    settings = options("LSTM", fusedActivationFunction=TANH, kernelType=1)
    inputs = [
        given((BATCH, INPUT)),
        variable((BATCH, CELLS)),
        fixed((4 * CELLS, INPUT + CELLS)),
        fixed([4 * CELLS]),
        variable((BATCH, CELLS)),
    ]
    yield case("LSTM", inputs, [result() for _ in range(4)], settings, runs=3)


def bidirectional_lstm_cases():
    for form, time_major, auxiliary in product(
        ["", "coupled peephole projection"], [False, True], ["", "weighted", "backward"]
    ):
        (forward, forward_states, _), (backward, backward_states, _) = (
            lstm_operands(form),
            lstm_operands(form),
        )
        extra = [sequence(time_major) if auxiliary else None]
        extra += [
            matrix((CELLS, INPUT), False) if auxiliary == "weighted" and w else None for w in forward[:4] * 2
        ]
        inputs = [sequence(time_major), *forward, *backward, *forward_states, *backward_states, *extra]
        settings = options(
            "BidirectionalSequenceLSTM",
            fusedActivationFunction=TANH,
            timeMajor=time_major,
            mergeOutputs=time_major,
        )
        yield case(
            "BIDIRECTIONAL_SEQUENCE_LSTM", inputs, [result() for _ in range(2 - time_major)], settings, runs=2
        )


def rnn_operands(quantized=False):
    return [
        matrix((CELLS, INPUT), quantized),
        matrix((CELLS, CELLS), quantized),
        fixed([CELLS]),
        variable((BATCH, CELLS)),
    ]


def rnn_cases():
    for activation, time_major in product([NONE, RELU, RELU1, RELU6, TANH], [False, True]):
        settings = options("SequenceRNN", fusedActivationFunction=activation, timeMajor=time_major)
        yield case(
            "UNIDIRECTIONAL_SEQUENCE_RNN", [sequence(time_major), *rnn_operands()], result(), settings, runs=2
        )
    yield case(
        "RNN",
        [given((BATCH, INPUT)), *rnn_operands()],
        result(),
        options("RNN", fusedActivationFunction=RELU),
        runs=3,
    )
    # LiteRT rounds the inputs to 8 bits here, and Marquet doesn't.
    settings = options("SequenceRNN", fusedActivationFunction=TANH)
    yield case(
        "UNIDIRECTIONAL_SEQUENCE_RNN",
        [sequence(False), *rnn_operands(True)],
        result(),
        settings,
        tolerance=4 / 255,
    )
    # When batches come first, LiteRT overlooks the backward direction's own input.
    for time_major, auxiliary in [*product([False, True], ["", "weighted"]), (True, "backward")]:
        extra = [sequence(time_major) if auxiliary else None]
        extra += [matrix((CELLS, INPUT), False) if auxiliary == "weighted" else None for _ in range(2)]
        settings = options(
            "BidirectionalSequenceRNN",
            fusedActivationFunction=TANH,
            timeMajor=time_major,
            mergeOutputs=time_major,
        )
        inputs = [sequence(time_major), *rnn_operands(), *rnn_operands(), *extra]
        yield case(
            "BIDIRECTIONAL_SEQUENCE_RNN", inputs, [result() for _ in range(2 - time_major)], settings, runs=2
        )


def svdf_cases():
    for rank, kind in product([1, 2], ["float", "dynamic", "integer"]):
        filters, memory = 4 * rank, 3
        x, y = (
            (given((BATCH, INPUT), I8), result(I8))
            if kind == "integer"
            else (given((BATCH, INPUT)), result())
        )
        state = variable((BATCH, filters * memory), *((I16, (1e-3, 0)) if kind == "integer" else ()))
        over_time = (
            fixed((filters, memory), I16, -0.5, 0.5)
            if kind == "integer"
            else matrix((filters, memory), kind == "dynamic")
        )
        bias = bias_for(state, over_time, 4)
        if kind == "integer":
            bias = constant(bias.data, np.int32, bias.scaling)
        inputs = [x, matrix((filters, INPUT), kind != "float"), over_time, bias, state]
        yield case("SVDF", inputs, y, options("SVDF", rank=rank, fusedActivationFunction=RELU), runs=5)
