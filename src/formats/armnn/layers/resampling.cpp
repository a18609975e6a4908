// Pools and resizes.

#include "formats/armnn/layers/window.hpp"

namespace marquet::armnn {
namespace {

template <int kAxes>
void pooling(Site& site) {
  enum Function : uint8_t { kMax, kAverage, kL2 };
  const Function function = site.choice("function", {kMax, kAverage, kL2});
  const ValueId x = site.widened(site.inputs[0]);
  const Ints pads = window_pads(site, kAxes);
  Ints window = per_axis(site, kAxes, "size");
  Ints strides = per_axis(site, kAxes, "stride");
  // Strides of 0 make the pool global.
  if (strides == Ints(kAxes)) {
    for (int i = 0; i < kAxes; ++i)
      window[i] = site.size(x, i + (site.has_channels_last() ? 1 : 2)) + pads[i] + pads[kAxes + i];
    strides = window;
  }
  Attributes attributes = window_attributes(site, pads, strides);
  attributes.emplace_back("kernel_shape", window);
  attributes.emplace_back("ceil_mode", int64_t{site.flag("rounds_up")});
  if (function == kMax) return site.finish(Op::kMaxPool, {x}, attributes);
  attributes.emplace_back("count_include_pad", int64_t{!site.flag("excludes_padding")});
  if (function == kAverage) return site.finish(Op::kAveragePool, {x}, attributes);
  site.finish(Op::kSqrt, {site.op(Op::kAveragePool, {site.op(Op::kMul, {x, x})}, attributes)});
}

void resize(Site& site) {
  const bool aligns = site.flag("aligns_corners"), centres = site.flag("half_pixels");
  require(!aligns || !centres, "m_AlignCorners and m_HalfPixelCenters are both set");
  site.require_rank(site.inputs[0], 4);
  const int64_t rows = site.has_channels_last() ? 1 : 2;
  site.finish(Op::kResize,
              {site.inputs[0], kNone, kNone, site.ints({site.integer("height"), site.integer("width")})},
              {{"axes", Ints{rows, rows + 1}},
               {"mode", site.choice("bilinear", {"nearest", "linear"})},
               {"nearest_mode", aligns || centres ? "round_prefer_ceil" : "floor"},
               {"positions", "float32"},
               {"coordinate_transformation_mode", aligns    ? "align_corners"
                                                  : centres ? "half_pixel"
                                                            : "asymmetric"}});
}

constexpr Translation kResamplingLayers[] = {
    {Kind::kPooling2d, pooling<2>},
    {Kind::kPooling3d, pooling<3>},
    {Kind::kResize, resize},
};

}  // namespace

std::span<const Translation> resampling_layers() { return kResamplingLayers; }

}  // namespace marquet::armnn
