// DetectionPostProcess, as far as 20.08's CpuRef follows its definition.
#include <cmath>

#include "application.hpp"

namespace {

// The values must be ones that the type holds.
Bytes stored_as(const TensorInfo& info, const std::vector<float>& values) {
  if (info.GetDataType() == DataType::Float32) return bytes_of(values);
  Bytes bytes(values.size() * GetDataTypeSize(info.GetDataType()));
  const size_t size = bytes.size() / values.size();
  for (size_t i = 0; i < bytes.size(); ++i) {
    const auto code = static_cast<int>(std::lround(values[i / size] / info.GetQuantizationScale()));
    bytes[i] = static_cast<uint32_t>(code + info.GetQuantizationOffset()) >> 8 * (i % size) & 255;
  }
  return bytes;
}

// Boxes lie in groups that overlap within themselves alone, since 20.08 lets a suppressed box suppress
// others. No two scores are the same, since it leaves their order to chance.
void try_detector(Trial& t) {
  if (t.type == DataType::Float16) return;  // 20.08 refuses it.
  constexpr unsigned int kBoxes = 18, kClasses = 3, kPerGroup = 3;
  std::vector<float> anchors, codes, scores;
  for (unsigned int box = 0; box < kBoxes; ++box) {
    const unsigned int group = box / kPerGroup;
    anchors.insert(anchors.end(),
                   {static_cast<float>(group) - 2.5F, 0.25F * static_cast<float>(group), 0.5F, 1.5F});
  }
  for (unsigned int i = 0; i < kBoxes * 4; ++i) codes.push_back(static_cast<float>(i * 7 % 17) / 32 - 0.25F);
  for (unsigned int i = 0; i < kBoxes * (kClasses + 1); ++i)
    scores.push_back(static_cast<float>(i * 29 % 73) / 128);
  // 20.08 can't save a QAsymmS8 constant.
  const TensorInfo anchor_info = t.type == DataType::QAsymmS8 ? floats({kBoxes, 4}) : t.info({kBoxes, 4});
  const TensorInfo code_info = t.info({1, kBoxes, 4}), score_info = t.info({1, kBoxes, kClasses + 1}, 1);

  struct Choice {
    const char* name;
    bool is_regular;
    unsigned int most, per_class;
    float least_score, most_overlap;
  };
  const Choice choices[] = {
      {"fast", false, 4, 0, 0.1F, 0.5F},       {"fast, few", false, 25, 1, 0.45F, 0.5F},
      {"fast, none", false, 3, 1, 0.9F, 0.5F}, {"fast, all", false, 25, 1, 0, 1},
      {"regular", true, 8, 100, 0.1F, 0.5F},   {"regular, few", true, 25, 2, 0.1F, 0.5F}};
  for (const Choice& choice : choices) {
    DetectionPostProcessDescriptor how;
    how.m_UseRegularNms = choice.is_regular;
    how.m_MaxDetections = choice.most;
    how.m_DetectionsPerClass = choice.per_class;
    how.m_NmsScoreThreshold = choice.least_score;
    how.m_NmsIouThreshold = choice.most_overlap;
    how.m_NumClasses = kClasses;
    how.m_ScaleY = 10;
    how.m_ScaleX = 8;
    how.m_ScaleH = 5;
    how.m_ScaleW = 4;
    IConnectableLayer* layer = t.net->AddDetectionPostProcessLayer(
        how, t.net.constant(anchor_info, stored_as(anchor_info, anchors)));
    Slots results{Net::join(layer,
                            {t.net.input(code_info, stored_as(code_info, codes)),
                             t.net.input(score_info, stored_as(score_info, scores))},
                            floats({1, choice.most, 4}))};
    for (const unsigned int slot : {1, 2, 3}) {
      results.push_back(&layer->GetOutputSlot(slot));
      results.back()->SetTensorInfo(slot == 3 ? floats({1}) : floats({1, choice.most}));
    }
    t.net.finish(t.label(std::string("detection ") + choice.name), results);
  }
}

}  // namespace

void try_detection() { try_in_each_type({}, {try_detector}); }
