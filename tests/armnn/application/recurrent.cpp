// The LSTMs, as far as CpuRef follows their definitions. ../lstm_test.cpp has the rest.
#include "application.hpp"
#include "lstm_case.hpp"

namespace lstm_case {
namespace {

// Connects the input and both states, and gives the output slots.
Slots join_lstm(Net& net, IConnectableLayer* layer, const Case& lstm,
                const std::vector<TensorInfo>& results) {
  unsigned int place = 0;
  for (const char* name : {"x", "hidden", "cell"})
    net.input(lstm.data.at(name).info, lstm.data.at(name).bytes)->Connect(layer->GetInputSlot(place++));
  Slots slots;
  for (const TensorInfo& result : results) {
    slots.push_back(&layer->GetOutputSlot(static_cast<unsigned int>(slots.size())));
    slots.back()->SetTensorInfo(result);
  }
  return slots;
}

void try_lstm(const std::string& name, Case lstm) {
  Net net;
  const TensorInfo hidden = lstm.data.at("hidden").info;
  const TensorInfo scratch = floats({kBatch, (lstm.has(kCifg) ? 3 : 4) * kCells});
  const Slots slots = join_lstm(net, net->AddLstmLayer(lstm.descriptor(), lstm.params()), lstm,
                                {scratch, hidden, lstm.data.at("cell").info, hidden});
  const Slots results(slots.begin() + 1, slots.end());
  // 20.08's serializer crashes on an input gate without a peephole.
  if (SINCE_23_08 || lstm.has(kCifg) || lstm.has(kPeephole)) return net.finish(name, results);
  net.add_outputs(results);
  net.attempt(name);
}

// CpuRef drops the biases unless the gates are normalised. It also rounds each term of a sum, which takes the
// cell state and a projection more than a step from their values.
void try_qlstm(int options) {
  Case lstm(Numbers::kInt8, options);
  for (auto& entry : lstm.data) {
    if (!lstm.has(kLayerNorm) && entry.second.info.GetDataType() == DataType::Signed32)
      std::fill(entry.second.bytes.begin(), entry.second.bytes.end(), 0);
  }
  Net net;
  const TensorInfo hidden = lstm.data.at("hidden").info;
  const Slots slots = join_lstm(net, net->AddQLstmLayer(lstm.integer_descriptor(), lstm.params()), lstm,
                                {hidden, lstm.data.at("cell").info, hidden});
  net.finish("qlstm " + to_string(options), {slots[0], slots[2]});
}

#if SINCE_23_08
// CpuRef never writes the last states.
void try_sequence(Numbers numbers, int options, bool time_major) {
  const auto shape = [&](unsigned int size) {
    return time_major ? TensorShape{4, kBatch, size} : TensorShape{kBatch, 4, size};
  };
  Case lstm(numbers, options);
  lstm.fill("x", floats(shape(kInputs)), 1);
  LstmDescriptor how = lstm.descriptor();
  how.m_TimeMajor = time_major;
  Net net;
  const Slots slots =
      join_lstm(net, net->AddUnidirectionalSequenceLstmLayer(how, lstm.params()), lstm,
                {lstm.data.at("hidden").info, lstm.data.at("cell").info, floats(shape(lstm.outputs()))});
  net.finish(std::string(numbers == Numbers::kFloat ? "" : "hybrid ") + "sequence lstm " +
                 to_string(options) + (time_major ? " by time" : ""),
             {slots[2]});
}
#endif

void try_all() {
  for (int options = 0; options <= kAllOptions; ++options) {
    try_lstm("lstm " + to_string(options), Case(Numbers::kFloat, options));
    if ((options & kProjection) == 0) try_qlstm(options);
  }
  for (const unsigned int activation : {1, 3, 6}) {
    for (const int options : {int{kPeephole}, int{kAllOptions}}) {
      Case lstm(Numbers::kFloat, options);
      lstm.activation = activation;
      lstm.fill("cell_bias", floats({kCells}), 12);
      try_lstm("lstm " + to_string(options) + " activation " + to_string(activation), lstm);
    }
  }
#if SINCE_23_08
  for (const bool time_major : {false, true}) {
    try_sequence(Numbers::kFloat, time_major ? 0 : kAllOptions, time_major);
    try_sequence(Numbers::kHybrid, time_major ? kAllOptions - kCifg : kCifg, time_major);
  }
#endif
  // Without the bias, CpuRef adds to whatever its output's memory held, so the peers are given zeros.
  Case unbiased(Numbers::kFloat, kPeephole | kProjection);
  unbiased.fill("projection_bias", floats({unbiased.outputs()}), 0);
  if (SINCE_24_05) unbiased.data.erase("projection_bias");
  try_lstm("lstm without a projection bias", unbiased);
}

}  // namespace
}  // namespace lstm_case

void try_recurrent() { lstm_case::try_all(); }
