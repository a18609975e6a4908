"""`marquet backends --check` and `marquet compare`, on a plugin with narrow limits and a choice of bugs."""

from pathlib import Path

import pytest
from test_plugins import compile_library


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    source = Path(__file__).parent / "plugins/narrow.c"
    return compile_library(
        source, tmp_path_factory.mktemp("narrow") / "narrow.so", "-Wl,--no-as-needed", "-lm"
    )


@pytest.fixture
def check(cli, narrow):
    def run(bug, *flags, status=0):
        plugin = "--plugin", narrow, "--backend-option", f"narrow.bug={bug}"
        return cli.json("backends", "--check", "narrow", *plugin, *flags, status=status)

    return run


def named(report, result):
    return {case["name"]: case for case in report["cases"] if case["result"] == result}


def test_the_check_finds_what_a_backend_takes_and_fits_its_cases_to_that(check):
    report = check("")
    (takes,) = report["takes"]
    assert (takes["operator"], takes["needs"]) == ("Add", ["a batch of 1", "channels in multiples of 8"])
    assert [(row["dtype"], row["roundings"]) for row in takes["types"]] == [("int8", ["TFLite", "ONNX"])]
    assert "by the last axis" in takes["refuses"]
    passed = named(report, "passed")
    assert len(passed) == report["passed"] > 20
    assert passed["Add, rank 4 (int8, TFLite)"]["adapted"] == takes["needs"]


def test_the_text_says_what_it_takes_and_what_failed(cli, narrow):
    flags = "--plugin", narrow, "--backend-option", "narrow.bug=crashes", "--case", "Add, rank [45]"
    text = " ".join(cli("backends", "--check", "narrow", *flags, status=1).stdout.split())
    assert "Add int8: rounding as TFLite or ONNX only with a batch of 1" in text
    assert "failed Add, rank 5" in text and text.endswith("narrow: 1 passed, 1 failed, 0 refused")


def test_the_text_counts_the_reasons_for_refusals(cli):
    flags = "--case", "Add, rank 2", "--case", "ArgMax"
    text = " ".join(cli("backends", "--check", "sample_npu", *flags).stdout.split())
    assert "Why it refused cases" in text and " 1 the device has no ArgMax" in text


def test_memory_that_only_descriptors_reach_is_checked_too(check):
    flags = "--backend-option", "narrow.maps=0", "--case", "Add*int8"
    report = check("", *flags)
    assert report["passed"] > 15
    (constant,) = (case for name, case in named(report, "refused").items() if "Add, a constant" in name)
    assert "can't be mapped" in constant["reason"]
    (failure,) = named(check("reads_scratch", *flags, "--fail-fast", status=1), "failed").values()
    assert "scratch" in failure["reason"]


@pytest.mark.parametrize("bug", ["dithers", "chatters"])
def test_the_check_allows(check, bug):
    check(bug, "--case", "Add*int8")


@pytest.mark.parametrize(
    "bug, case, reason",
    [
        ("overruns", "rank 2", "writes past the end of output"),
        ("underruns", "rank 2", "writes before the start of output"),
        ("writes_input", "rank 2", "writes to input"),
        ("reads_past", "rank 2", "depend on bytes outside its inputs"),
        ("reads_scratch", "rank 2", "depend on what its scratch held"),
        ("map_discards", "rank 2", "doesn't write just the part"),
        ("rounds_offset", "rank 4", "in a descriptor at an offset within a page"),
        ("keeps_mappings", "a chain that reads", "descriptors or mappings"),
        ("truncates", "rounding", "a step too near zero"),
        ("fuses_badly", "a chain of sums", "are wrong"),
        ("remembers", "twice with another output scale", "the second graph"),
        ("gives_up", "rank 2", "a fuse has blown"),
    ],
)
def test_the_check_names_the_bug(check, bug, case, reason):
    failed = named(check(bug, "--case", f"Add, {case}", status=1), "failed")
    assert failed and all(reason in case["reason"] for case in failed.values())


@pytest.mark.parametrize(
    "bug, reason", [("crashes", "SIGSEGV"), ("exits", "ended the process with status 0"), ("hangs", "hung")]
)
def test_a_crash_or_a_hang_fails_only_its_own_case(check, bug, reason):
    report = check(bug, "--case", "Add, rank", "--timeout", 5, status=1)
    (failure,) = named(report, "failed").values()
    assert "rank 5" in failure["name"] and reason in failure["reason"]
    assert (report["passed"], report["skipped"]) == (4, 0)


def test_the_check_can_be_cut_short(cli, check):
    report = check("overruns", "--fail-fast", status=1)
    assert report["failed"] == 1 and report["skipped"] > 100
    report = check("", "--seconds", 1e-6, status=1)
    assert report["skipped"] == len(report["cases"])
    assert "matches" in cli.error("backends", "--check", "cpu", "--case", "Nothing", status=2)


def test_every_form_is_tried_on_request(check):
    assert check("", "--case", "Add, rank 4")["passed"] == 1
    assert check("", "--case", "Add, rank 4", "--every-form")["passed"] == 2
    check("takes_many_scales", "--case", "Add, an input with many scales", "--every-form", status=1)


def test_the_check_leaves_no_cache_behind(cli, check, tmp_path):
    cli.environment["TMPDIR"] = str(tmp_path)
    check("crashes", "--case", "Add, rank 5", status=1)
    assert not list(tmp_path.iterdir())


def sums(count):
    """Quantised Adds in a row. The third is "guilty"."""
    lines = ["zero = Constant<value = int8 {3}>()", "scale = Constant<value_float = 0.0213>()"]
    lines += ["q = QuantizeLinear(x, scale, zero)", "t0 = DequantizeLinear(q, scale, zero)"]
    for i in range(count):
        name = "guilty" if i == 2 else f"add{i}"
        lines += [
            f"p{i} = QuantizeLinear(x{i}, scale, zero)",
            f"b{i} = DequantizeLinear(p{i}, scale, zero)",
            f"[{name}] s{i} = Add(t{i}, b{i})",
            f"scale{i} = Constant<value_float = {0.0311 * 1.07**i}>()",
            f"q{i} = QuantizeLinear(s{i}, scale{i}, zero)",
            f"t{i + 1} = DequantizeLinear(q{i}, scale{i}, zero)",
        ]
    inputs = ", ".join(f"float[1, 512] x{i}" for i in ["", *range(count)])
    return f"g ({inputs}) => (float[1, 512] t{count}) {{ {' '.join(lines)} }}"


@pytest.fixture
def compare(cli, narrow):
    def run(bug, *flags, status=0):
        plugin = "--plugin", narrow, "--backend-option", f"narrow.bug={bug}"
        return cli.json(
            "compare", cli.model(sums(12)), "--backends", "narrow,cpu", *plugin, *flags, status=status
        )

    return run


def test_compare_lets_rounding_add_up_without_blaming_a_node(compare):
    report = compare("dithers")
    assert {row["steps"] for row in report["tensors"] if row["op"] == "Add"} == {1}
    last_scale = 0.0311 * 1.07**11
    assert report["outputs"][0]["difference"] > 1.5 * last_scale


@pytest.mark.parametrize("flag", ["--steps", "--tolerance"])
def test_compare_takes_its_tolerance_in_steps(compare, flag):
    first = compare("dithers", flag, 0, status=1)["first"]
    assert (first["op"], first["problem"]) == ("Add", "differs by 1 step")
    compare("gross", flag, 128)


def test_compare_names_the_guilty_node_alone(compare):
    report = compare("gross", status=1)
    assert [row["node"] for row in report["tensors"] if row["problem"]] == ["guilty"]
    assert (report["first"]["node"], report["first"]["together"]) == ("guilty", [])


def test_compare_finds_a_fault_that_needs_fusion(compare):
    report = compare("fuses_badly", status=1)
    assert not any(row["problem"] for row in report["tensors"])
    assert (report["first"]["node"], report["first"]["together"]) == ("add1", ["add0"])


def test_compare_passes_a_quantised_mobilenet(cli, corpus):
    report = cli.json("compare", corpus / "tflite/mobilenet_v1_025_128_uint8.tflite")
    assert max(row["steps"] for row in report["tensors"]) == 1
