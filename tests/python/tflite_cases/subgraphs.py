from bench.tflite_writer import Graph, Op, Tensor, constant, fed, graph_of, ints, like, options

from .case import BOOL, F32, I8, I32, TANH, Case, fixed, given
from .recurrent import BATCH, CELLS, INPUT, rnn_operands


def applying(name, operand, shape=(2, 3)):
    x, y = Tensor(F32, shape), Tensor(F32, shape)
    return Graph([x], [Op(name, [x, operand], [y])], [y])


def counter():
    return Tensor(I32, ())


def below(limit, *carried):
    count, more = counter(), Tensor(BOOL)
    return Graph([count, *carried], [Op("LESS", [count, ints(limit)], [more])], [more])


def counting(carried, ops, results):
    count, following = counter(), counter()
    return Graph([count, *carried], [Op("ADD", [count, ints(1)], [following]), *ops], [following, *results])


def loop(inputs, outputs, first=1):
    return Op(
        "WHILE", inputs, outputs, options("While", condSubgraphIndex=first, bodySubgraphIndex=first + 1)
    )


def branch_cases():
    branches = [applying(name, fixed([3])) for name in ["ADD", "MUL", "SUB"]]
    for taken in [True, False]:
        choice = Op(
            "IF",
            [fed([taken]), given((2, 3))],
            [Tensor(F32, (2, 3))],
            options("If", thenSubgraphIndex=1, elseSubgraphIndex=2),
        )
        yield Case([graph_of(choice), *branches])
    for index in [0, 1, 2, 7, -1]:
        choice = Op(
            "STABLEHLO_CASE",
            [fed(index, I32), given((2, 3))],
            [Tensor(F32, (2, 3))],
            options("StablehloCase", branchSubgraphIndices=[1, 2, 3]),
        )
        yield Case([graph_of(choice), *branches], kernels="optimized")
    settings = options(
        "StableHLOComposite", name="odml.example", decompositionSubgraphIndex=1, compositeAttributes=[0]
    )
    yield Case(
        [graph_of(Op("STABLEHLO_COMPOSITE", [given((2, 3))], [Tensor(F32, (2, 3))], settings)), branches[1]],
        kernels="optimized",
    )


def loop_cases():
    for start in [0, 2, 9]:
        # The second tensor is carried, and the third passes through.
        x, factor, y = (Tensor(F32, (2, 3)) for _ in range(3))
        main = graph_of(
            loop(
                [fed(start, I32), given((2, 3)), given((2, 3), F32, 0, 1)],
                [counter(), like(x, (2, 3)), like(x, (2, 3))],
            )
        )
        yield Case(
            [main, below(3, x, factor), counting([x, factor], [Op("MUL", [x, factor], [y])], [y, factor])]
        )
    x, y = Tensor(F32, (1, 3)), Tensor(F32, (1, 3))
    grow = Op("CONCATENATION", [x, x], [y], options("Concatenation", axis=0))
    yield Case(
        [
            graph_of(loop([ints(0), given((1, 3))], [counter(), Tensor()])),
            below(3, x),
            counting([x], [grow], [y]),
        ]
    )
    source = given((5,), I8)
    x, y = like(source, (5,)), like(source, (5,))
    yield Case(
        [
            graph_of(loop([ints(0), source], [counter(), like(x, (5,))])),
            below(2, x),
            counting([x], [Op("REVERSE_V2", [x, ints([0])], [y])], [y]),
        ]
    )


def handle(name="total"):
    resource = Tensor("RESOURCE")
    return resource, Op("VAR_HANDLE", [], [resource], options("VarHandle", container="", sharedName=name))


def accumulating(resource, x):
    """Operators that add x to a variable, and what it held before and after."""
    before, total, after = (Tensor(F32, (3,)) for _ in range(3))
    ops = [
        Op("READ_VARIABLE", [resource], [before]),
        Op("ADD", [before, x], [total]),
        Op("ASSIGN_VARIABLE", [resource, total], []),
        Op("READ_VARIABLE", [resource], [after]),
    ]
    return ops, [before, after]


def with_initial_value(x, ops, outputs, *more):
    resource, find = handle()
    initial = Graph([], [find, Op("ASSIGN_VARIABLE", [resource, constant([1, 2, 3], F32)], [])], [])
    once = Op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1))
    return [Graph(x, [once, *ops], outputs), initial, *more]


def running_total():
    (resource, find), x = handle(), given([3])
    ops, outputs = accumulating(resource, x)
    return with_initial_value([x], [find, *ops], outputs)


def variable_cases():
    yield Case(running_total(), runs=3)

    (resource, find), x, total = handle(), given([3]), Tensor(F32, (3,))
    inner, step = Tensor("RESOURCE"), Tensor(F32, (3,))
    body = counting([inner, step], accumulating(inner, step)[0], [inner, step])
    ops = [
        find,
        loop([ints(0), resource, x], [counter(), Tensor("RESOURCE"), like(x, (3,))], 2),
        Op("READ_VARIABLE", [resource], [total]),
    ]
    yield Case(with_initial_value([x], ops, [total], below(3, inner, step), body), runs=3)

    for taken in [fed([True]), fed([False])]:
        (inner, find_inner), step = handle(), Tensor(F32, (3,))
        adding, seen = accumulating(inner, step)
        choice = Op(
            "IF", [taken, x], [like(x, (3,))], options("If", thenSubgraphIndex=2, elseSubgraphIndex=3)
        )
        branches = [Graph([step], [find_inner, *adding], seen[:1]), applying("MUL", fixed([3]), (3,))]
        ops = [find, choice, Op("READ_VARIABLE", [resource], [total])]
        yield Case(with_initial_value([x, taken], ops, [*choice.outputs, total], *branches), runs=3)


def variable_tensor_cases():
    x, last, y = Tensor(F32, (BATCH, INPUT)), Tensor(F32, (BATCH, CELLS)), Tensor(F32, (BATCH, CELLS))
    operands, settings = rnn_operands(), options("RNN", fusedActivationFunction=TANH)
    body = counting([x, last], [Op("RNN", [x, *operands], [y], settings)], [x, y])
    main = graph_of(
        loop([ints(0), given(x.shape), given(y.shape)], [counter(), like(x, x.shape), like(y, y.shape)])
    )
    # LiteRT loses a body's variable tensors between runs, so it gets the loop unrolled.
    start = main.inputs[0]
    steps = [Op("RNN", [start, *operands], [like(y, y.shape)], settings) for _ in range(2)]
    main.outputs = main.outputs[2:]
    yield Case([main, below(2, x, last), body], runs=3, twin=[Graph(main.inputs, steps, steps[1].outputs)])
