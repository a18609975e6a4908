// MediaPipe's pool that notes where in its window each maximum was, and the operator that puts values back
// there.

#include <cstring>

#include "formats/tflite/call.hpp"

namespace marquet::tflite {
namespace {

// The options are this C struct.
struct PoolOptions {
  enum Padding : uint8_t { kSame = 1, kValid };
  int32_t padding, stride_width, stride_height, width, height, activation;
};

PoolOptions options_of(const Call& call) {
  PoolOptions options{};
  const std::span<const std::byte> bytes = call.source.custom_options;
  require(bytes.size() >= sizeof(options), "its options have {} bytes, not {}", bytes.size(),
          sizeof(options));
  std::memcpy(&options, bytes.data(), sizeof(options));
  require(options.padding == PoolOptions::kSame || options.padding == PoolOptions::kValid,
          "the padding is neither SAME nor VALID");
  return options;
}

void pool_with_places(Call& call) {
  const PoolOptions options = options_of(call);
  const std::vector<ValueId> results =
      call.builder.op_with_outputs(2, Op::kMaxPoolWithPlaces, {call.input(0)},
                                   {{"kernel_shape", Ints{options.height, options.width}},
                                    {"strides", Ints{options.stride_height, options.stride_width}},
                                    {"same_padding", int64_t{options.padding == PoolOptions::kSame}}});
  call.set(call.activate(options.activation, results[0]));
  call.set(results[1]);
}

void unpool(Call& call) {
  const PoolOptions options = options_of(call);
  if (options.stride_width != options.width || options.stride_height != options.height)
    unsupported("strides that differ from the window are not supported");
  call.emit(Op::kUnpoolToPlaces, {call.input(0), call.input(1)},
            {{"kernel_shape", Ints{options.height, options.width}}});
}

constexpr Operator kUnpoolingOperators[] = {
    {kCustomCode, "MaxPoolingWithArgmax2D", pool_with_places},
    {kCustomCode, "MaxUnpooling2D", unpool},
};

}  // namespace

std::span<const Operator> unpooling_operators() { return kUnpoolingOperators; }

}  // namespace marquet::tflite
