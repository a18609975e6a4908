// MediaPipe's pool that notes where in its window each maximum was, and the operator that puts values back
// there. A place is a float: row * window width + column + 0.1. Elementwise nodes find and follow places.

#include <cstring>
#include <limits>

#include "formats/tflite/call.hpp"

namespace marquet::tflite {
namespace {

constexpr float kPlaceOffset = 0.1F;

// The options are this C struct.
struct PoolOptions {
  enum Padding : uint8_t { kSame = 1, kValid };
  int32_t padding, stride_width, stride_height, width, height, activation;
};

PoolOptions options_of(const Call& call) {
  constexpr int64_t kLargestWindow = 1024;
  PoolOptions options{};
  const std::span<const std::byte> bytes = call.source.custom_options;
  require(bytes.size() >= sizeof(options), "its options have {} bytes, not {}", bytes.size(),
          sizeof(options));
  std::memcpy(&options, bytes.data(), sizeof(options));
  require(options.padding == PoolOptions::kSame || options.padding == PoolOptions::kValid,
          "the padding is neither SAME nor VALID");
  require(options.width > 0 && options.height > 0 && options.stride_width > 0 && options.stride_height > 0,
          "the window and the strides must be positive");
  if (int64_t{options.width} * options.height > kLargestWindow)
    unsupported("a window of more than {} elements is not supported", kLargestWindow);
  for (const ValueId input : call.inputs()) {
    require(call.type(input).dtype == DType::kFloat32 && call.rank(input) == 4,
            "an input is {}, not float32 with 4 axes", describe(call.type(input)));
  }
  call.scope.import.expanded += int64_t{options.width} * options.height;
  if (call.scope.import.expanded > call.builder.limits().function_nodes)
    fail(Fault::kLimit, "pools expand to more than {} nodes", call.builder.limits().function_nodes);
  return options;
}

void pool_with_places(Call& call) {
  const PoolOptions options = options_of(call);
  const auto with = [&](Op op, ValueId a, const Ints& b) { return call.op(op, {a, call.ints(b)}); };
  const Ints window{options.height, options.width}, strides{options.stride_height, options.stride_width};
  const ValueId axes = call.ints({1, 2});
  ValueId input = call.input(0);
  const ValueId plane = call.sizes(input, 1, 3);
  // From the first window's start to the last one's.
  ValueId span = with(Op::kSub, plane, options.padding == PoolOptions::kSame ? Ints{1} : window);
  span = call.op(Op::kSpare7, {span, with(Op::kGreaterOrEqual, span, {0})},
                 {{"message", "the window is larger than the input"}});
  span = with(Op::kMul, with(Op::kDiv, span, strides), strides);
  const ValueId padding = with(Op::kMax, call.op(Op::kSub, {with(Op::kAdd, span, window), plane}), {0});
  if (options.padding == PoolOptions::kSame && call.known(padding) != Ints{0, 0}) {
    const ValueId before = with(Op::kDiv, padding, {2});
    input = call.op(Op::kPad, {input, call.join({before, call.op(Op::kSub, {padding, before})}),
                               call.number(input, -std::numeric_limits<double>::infinity()), axes});
  }
  const ValueId most =
      call.op(Op::kMaxPool, {input}, {{"channels_last", 1}, {"kernel_shape", window}, {"strides", strides}});
  const auto place_of = [&](int tap) { return call.number(input, static_cast<float>(tap) + kPlaceOffset); };
  const int last = options.height * options.width - 1;
  ValueId place = place_of(last);
  for (int tap = last; tap-- > 0;) {
    const Ints start{tap / options.width, tap % options.width};
    const ValueId end = with(Op::kAdd, span, {start[0] + 1, start[1] + 1});
    const ValueId next = call.op(Op::kSlice, {input, call.ints(start), end, axes, call.ints(strides)});
    place = call.op(Op::kWhere, {call.op(Op::kEqual, {next, most}), place_of(tap), place});
  }
  if (call.type(place).rank() == 0) place = call.op(Op::kExpand, {place, call.sizes(most)});
  call.set(call.activate(options.activation, most));
  call.set(place);
}

void unpool(Call& call) {
  const PoolOptions options = options_of(call);
  if (options.stride_width != options.width || options.stride_height != options.height)
    unsupported("strides that differ from the window are not supported");
  Tensor taps(DType::kFloat32, {options.height, 1, options.width, 1});
  for (int tap = 0; tap < taps.count(); ++tap) taps.mutable_data<float>()[tap] = static_cast<float>(tap);
  const auto spread = [&](ValueId value) { return call.op(Op::kUnsqueeze, {value, call.ints({2, 4})}); };
  const ValueId places = spread(call.op(Op::kFloor, {call.input(1)}));
  const ValueId is_here = call.op(Op::kEqual, {places, call.builder.constant(std::move(taps))});
  const ValueId shape =
      call.op(Op::kMul, {call.sizes(call.input(0)), call.ints({1, options.height, options.width, 1})});
  call.set(
      call.reshape(call.op(Op::kWhere, {is_here, spread(call.input(0)), call.number(places, 0)}), shape));
}

constexpr Operator kOperators[] = {
    {kCustomCode, "MaxPoolingWithArgmax2D", pool_with_places},
    {kCustomCode, "MaxUnpooling2D", unpool},
};

}  // namespace

std::span<const Operator> unpooling_operators() { return kOperators; }

}  // namespace marquet::tflite
