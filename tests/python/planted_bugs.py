"""Bugs that the author of a backend might make, as edits of plugins/sample_npu.

An edit quotes some source, with one expression between « and », and gives the expression to use in its place.
All go into one build, in which the variable PLANTED_BUG names the one that takes effect.
"""

import re
from pathlib import Path

SAMPLE = Path(__file__).parents[2] / "plugins/sample_npu"

GEOMETRY = {
    "the pads before and after change places": {
        ".pad_before = «spatial.pad_before[axis]»": "spatial.pad_after[axis]"
    },
    "dilation is ignored": {"«spatial.dilation[axis]»": "1"},
    "columns take the stride of rows": {"«spatial.stride[axis]»": "spatial.stride[0]"},
    "taps are counted by column": {"«i * it_.columns.taps + j»": "j * it_.rows.taps + i"},
    "groups are interleaved": {
        "«filter / (it_.output.channels / it_.groups) * depth»": "filter % it_.groups * depth"
    },
    "a depthwise layer has one filter for each channel": {
        "«filter / (it_.output.channels / it_.groups)» * depth": (
            "depth == 1 ? filter % it_.groups : filter / (it_.output.channels / it_.groups)"
        )
    },
    "channels_last is ignored": {'«node.integer("channels_last") != 0»': "false"},
    "a mean takes images to be square": {"it.columns.taps = «it.input.width»": "it.input.height"},
    "a matrix is always taken to be transposed": {"«channel * filters + filter»": "filter * depth + channel"},
    "a last tile that is not full is dropped": {
        "«tile < it_.output.channels»": "tile == 0 || tile + kLanes <= it_.output.channels"
    },
    "a long sum drops what is left after whole tiles": {
        "c < «depth»; ++c": "depth > kLanes ? depth / kLanes * kLanes : depth"
    },
    "pixels are read without their padding": {
        "index * «image.pixel_bytes()»": "writing ? image.pixel_bytes() : image.channels"
    },
    "offsets within an image have 16 bits": {
        "image.offset + «index * image.pixel_bytes()»": "index * image.pixel_bytes() % 65536"
    },
    "only the first of a batch is computed": {"item < «it_.output.batch»": "1"},
    "windows read the first image of a batch": {"{«at.item», row, column}) : nullptr": "0"},
}

ARITHMETIC = {
    "the input's zero point is ignored": {"«int64_t{x.zero_point}»": "0"},
    "the output's zero point is ignored": {"«static_cast<double>(it_.output.zero_point)»": "0"},
    "padding is a stored 0": {"channels[first + c] : «it_.input.zero_point»": "0"},
    "all filters take the first scale": {"«weights.value.scale(filter)».scale": "weights.value.scale(0)"},
    "all tiles take the first one's scales": {"it_.first_filter + «filter»]": "filter % kLanes"},
    "all layers take the first one's scales": {"«std::ssize(program_.filters)»": "0"},
    "multipliers are rounded to five bits": {"«unit / y.scale»": "with_bits(unit / y.scale, 5)"},
    "results are truncated": {"«std::nearbyint(steps)»": "std::trunc(steps)"},
    "results wrap round": {
        "«std::clamp(bounded, -128.0, 127.0)»": "static_cast<int8_t>(static_cast<int64_t>(bounded))"
    },
    "sums have 16 bits": {"static_cast<double>(«sum») * finish": "static_cast<int16_t>(sum)"},
    "the bias is dropped": {"«bias_of(node, filter, unit)»": "0"},
    "the bias has 16 bits": {
        "«bias_of(node, filter, unit)»": "static_cast<int16_t>(bias_of(node, filter, unit))"
    },
    "an average always counts the pads": {'«node.integer("count_include_pad")»': "1"},
    "an average never counts the pads": {'«node.integer("count_include_pad")»': "0"},
    "an average counts what ceil_mode adds": {"«spatial.pad_after[axis]»}": "driver::kMostTaps"},
    "a maximum starts from zero": {
        "largest = «-std::numeric_limits<double>::infinity()»": "it_.input.zero_point"
    },
    "a pool keeps its input's scale": {
        "«rescaled(it_.input, static_cast<double>(total) / static_cast<double>(count))»": (
            "static_cast<double>(total) / count - it_.input.zero_point"
        )
    },
    "Add takes its inputs' scales to be equal": {
        "«own(it_.addend)»": "own(it_.addend) * it_.input.scale / it_.addend.scale"
    },
    "Relu clamps at a stored 0": {"«stored(0)»": "0"},
    "Clip has no upper bound": {"if («node.input(2)») it.high": "Value()"},
}

CLAIMS = {
    "weights with zero points are accepted": {"«weights.scale(i).zero_point == 0»": "true"},
    "uint8 is accepted": {"need(«value->dtype == MARQUET_ELEMENT_INT8»": "value->element_bytes == 1"},
    "broadcasting is accepted": {"«value.shape() == node.output().shape()»": "true"},
    "transpose_a is accepted": {'«node.integer("transpose_a") == 0»': "true"},
    "MaxPool's indices are accepted": {"«node->output_count == 1»": "true"},
    "scales on any axis of the weights are accepted": {
        "«weights.has_scales_along(filter_axis_of(node))»": "weights.is_quantized()"
    },
    "any mean is accepted": {"«axes == kPixelsOfNchw || axes == kPixelsOfNhwc»": "true"},
}

MEMORY = {
    "a second output is never written": {
        "«place_of(output)»": "slots.size() == frame.inputs.size() ? place_of(output) : nowhere()"
    },
    "tensors inside a partition overlap": {"scratch_slot_, «program_.scratch_bytes»)": "0"},
    "too little scratch memory is asked for": {
        ".scratch_bytes = «program.scratch_bytes»": "program.scratch_bytes / 2"
    },
    "a clamp overwrites its input": {
        "return «own(it_.input)»; }": (
            "[&] { const double result = own(it_.input);"
            "channels_of(it_.input, at, true)[channel] = stored(result); return result; }()"
        )
    },
    "a pixel is written past the output": {
        "column < «it_.output.width»": (
            "it_.output.width + (item + 1 == it_.output.batch && row + 1 == it_.output.height)"
        )
    },
    "a row is read past the input": {"«row < input.height» &&": "row <= input.height"},
    "an operand's offset is ignored": {".offset = «address.offset»": "0"},
    "a descriptor's offset is ignored": {"memory.descriptor, «memory.offset»,": "0"},
    "nothing is published": {"«buffer_of(address).flush(address.offset, bytes)»": "void()"},
    "publishing ignores the offset": {"flush(«address.offset»,": "0"},
    "nothing is refreshed": {"«buffer_of(address).invalidate(address.offset, bytes)»": "void()"},
}

LIFETIMES = {
    "the cache key lacks the weights": {"«lowering.fingerprint()»": "key_without(Part::kWeights, partition)"},
    "the cache key lacks the shapes": {"«lowering.fingerprint()»": "key_without(Part::kShapes, partition)"},
    "the cache key lacks the scales": {"«lowering.fingerprint()»": "key_without(Part::kScales, partition)"},
    "layers of one size share their packed weights": {
        "lowering.packed_bytes(«packing»,": 'kit::Packing{.tag = kit::message("{}", weights.value.count())}'
    },
    "wait returns early": {"«stream.finish()»": "void()"},
    "a kernel keeps the addresses of its first run": {
        "submit(program_, «std::move(slots)»)": "first_slots(program_, slots)",
        "weights_(«std::move(weights)») {}": "forget_slots(program_), weights",
    },
    "runs on two threads race for a kernel's addresses": {
        ".program = &«program»,": "remember_slots(program, slots)",
        "*job.program, «job.slots»)": "latest_slots(*job.program)",
    },
    "a missing bias is a crash": {"if («!bias») return 0": "false"},
    "a job's end is never signalled": {"jobs.pop_front(); «changed.notify_all()»": "void()"},
}

BUGS = GEOMETRY | ARITHMETIC | CLAIMS | MEMORY | LIFETIMES


def span_of(quotation, source):
    """Where the marked expression is. Line breaks don't matter."""
    before, marked, after = (
        r"\s*".join(map(re.escape, part.split())) for part in re.split("[«»]", quotation)
    )
    matches = list(re.finditer(rf"{before}\s*({marked})\s*{after}", source))
    assert len(matches) == 1, f"sample_npu has {len(matches)} places like: {quotation}"
    return matches[0].span(1)


def source_with_bugs():
    """The sample's files as one, in which each edit is `(planted ? edit : original)`."""
    source = "".join(
        (SAMPLE / name).read_text() for name in ["simulator/driver.cpp", "compiler.cpp", "backend.cpp"]
    )
    insertions = []
    for name, edits in BUGS.items():
        for quotation, replacement in edits.items():
            start, end = span_of(quotation, source)
            # Of edits that start together, the longest opens first.
            insertions += [
                (start, -end, f'(PLANTED("{name}") ? ({replacement}) : ('),
                (end, -len(source) - 1, "))"),
            ]
    for place, _, text in sorted(insertions, reverse=True):
        source = source[:place] + text + source[place:]
    return '#include "planted_bugs.hpp"\n' + source
