#include "targets.hpp"

#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "armnn/Numpy.hpp"
#include "backends/plugin_host/cache_entry.hpp"
#include "compat/armnn/src/onnx_text.hpp"
#include "compat/delegate/settings.hpp"
#include "compat/delegate/strings.hpp"
#include "deserializer.hpp"
#include "files/labels.hpp"
#include "files/named_table.hpp"
#include "files/number_table.hpp"
#include "files/numpy.hpp"
#include "files/onnx_tensor.hpp"
#include "files/strings.hpp"
#include "marquet/decoder.hpp"
#include "pictures/picture.hpp"
#include "text.hpp"
#include "trial.hpp"

namespace marquet::fuzz {
namespace {

constexpr int kMostCpuSeconds = 20;

void load_and_run(std::string_view content) {
  Random random = choices_for(content);
  const Options options{
      .backends = {random.below(4) == 0 ? "reference" : "cpu"}, .threads = 1, .limits = kLimits};
  const Model model = Model::load(std::as_bytes(std::span(content)), options);
  try {
    Trial(model, random).run(model);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a model must outlive a run that fails.
  }
  Trial(model, random).run(model);
  if (random.below(16) == 0) model.explain();
}

// Some files are loaded with an open batch, which their layers' declared shapes then don't hold for.
void load_and_resize(std::string_view content) {
  load_and_run(content);
  Random random = choices_for(content);
  if (random.below(3) != 0) return;
  const Model model = Model::load(std::as_bytes(std::span(content)), {.threads = 1, .limits = kLimits});
  if (model.inputs().empty() || model.inputs()[0].shape.empty()) return;
  Options options{.threads = 1, .limits = kLimits};
  (options.shapes[model.inputs()[0].name] = model.inputs()[0].shape)[0] = -1;
  try {
    const Model open = Model::load(std::as_bytes(std::span(content)), options);
    Trial(open, random).run(open);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): many have their sizes built in.
  }
}

// A zip bundle, or a TFLite file with labels or signatures. It is loaded again with an open batch.
void load_bundle(std::string_view content) {
  Random random = choices_for(content);
  Options options{.threads = 1, .limits = kLimits};
  if (content.find("second.tflite") != std::string_view::npos) options.member = "second.tflite";
  const Model model = Model::load(std::as_bytes(std::span(content)), options);
  Trial(model, random).run(model);
  for (const char* name : {"add", "peek"}) {
    if (content.find(name) == std::string_view::npos) continue;
    const Model signature = model.signature(name);
    Trial(signature, random).run(signature);
  }
  if (model.inputs().empty() || model.inputs()[0].shape.empty()) return;
  (options.shapes[model.inputs()[0].name] = model.inputs()[0].shape)[0] = -1;
  Model::load(std::as_bytes(std::span(content)), options);
}

void load_and_decode(std::string_view content) {
  constexpr int kMostSteps = 3000;
  Random random = choices_for(content);
  const Model model = Model::load(std::as_bytes(std::span(content)), {.threads = 1, .limits = kLimits});
  const Trial trial(model, random);
  DecoderOptions options{.max_length = 40};
  std::ranges::copy_if(trial.inputs(), std::back_inserter(options.inputs),
                       [](const Binding& input) { return input.name.starts_with("encoder"); });
  Decoder decoder = model.decoder(options);
  int steps = 0;
  const auto cancelled = [&] { return ++steps > kMostSteps; };
  try {
    decoder.feed(std::vector<int64_t>(1 + random.below(6), 1), cancelled);
  } catch (const Error&) {
    if (decoder.length() != 0) std::abort();
  }
  decoder.rewind(decoder.length() / 2);
  decoder.feed(std::vector<int64_t>{0, 2}, cancelled);
  decoder.generate({}, {.max_tokens = 2, .temperature = 1, .top_p = 0.5, .seed = 1}, {}, cancelled);
}

void read_npz(std::string_view content) {
  cli::Npz archive(content);
  for (size_t index = 0; index < archive.names().size(); ++index) archive.read(index);
}

// The Arm NN layer's reader, which is in a header.
void read_npy_header(std::string_view content) try {
  std::istringstream file{std::string(content)};
  armnnNumpy::HeaderInfo info;
  armnnNumpy::Header header;
  armnnNumpy::CreateHeaderInfo(file, info);
  armnnNumpy::CreateHeader(file, info, header);
} catch (const armnn::Exception& error) {
  throw InvalidInput(error.what());
}

void read_table(std::string_view content) {
  Random random = choices_for(content);
  cli::read_number_table(content, random.below(4) == 0 ? std::optional<int>(random.below(3)) : std::nullopt,
                         random.below(2) == 0 ? std::optional<int64_t>(4) : std::nullopt);
}

void read_columns(std::string_view content) {
  Random random = choices_for(content);
  const std::vector<std::string> names{"a", "b_c", "n"};
  const DType types[] = {DType::kFloat32, DType::kString, DType::kInt32};
  const auto skip_rows = random.below(8) == 0 ? std::optional<int>(random.below(2)) : std::nullopt;
  const std::optional<cli::NamedTable> table = cli::NamedTable::find(content, names, 1, skip_rows);
  if (!table) {
    const cli::NamedTable plain = cli::NamedTable::without_header(content, skip_rows.value_or(0));
    plain.read({plain.width() - 1}, {DType::kString});
    return;
  }
  const std::vector<std::optional<size_t>> columns = table->columns_of(names);
  for (size_t i = 0; i < names.size(); ++i) {
    if (columns[i]) table->read({*columns[i]}, {types[i]});
  }
}

void read_strings(std::string_view content) {
  Random random = choices_for(content);
  if (content.find('{') != std::string_view::npos) {
    const bool has_digits = content.find("\"1") != std::string_view::npos;
    cli::read_json_map(content, has_digits ? DType::kInt64 : DType::kString, DType::kUndefined);
  } else if (content.find('[') != std::string_view::npos) {
    cli::read_json_strings(content);
  } else {
    cli::read_lines(content, static_cast<int>(random.below(2)));
  }
}

void read_labels(std::string_view content) {
  static const int file = memfd_create("labels", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, content.data(), content.size(), 0) < 0) std::abort();
  const cli::Labels labels("/proc/self/fd/" + std::to_string(file));
  for (const size_t classes : {labels.size() - 1, labels.size(), size_t{10}}) labels.for_classes(classes);
}

// A mutant of a PNG file would otherwise get no further than its first changed chunk.
std::string with_png_checksums(std::string content) {
  auto* bytes = reinterpret_cast<uint8_t*>(content.data());
  for (size_t at = 8; content.starts_with("\x89PNG") && at + 12 <= content.size();) {
    size_t length = 0;
    for (int i = 0; i < 4; ++i) length = length << 8 | bytes[at + i];
    if (at + 12 + length > content.size()) break;
    const uint32_t checksum = crc32(0, bytes + at + 4, length + 4);
    for (int i = 0; i < 4; ++i) bytes[at + 8 + length + i] = checksum >> (24 - 8 * i);
    at += 12 + length;
  }
  return content;
}

void read_picture(std::string_view content) {
  Random random = choices_for(content);
  const Shape shapes[] = {{1, 3, 5, 7}, {1, -1, -1, 3}, {6, 6}, {-1, 4, 2, -1}, {1, 1, -1, -1}};
  const DType types[] = {DType::kFloat32, DType::kFloat32, DType::kUint8, DType::kUint16};
  TensorInfo input;
  input.dtype = types[random.below(std::size(types))];
  cli::InputOptions options;
  options.picture.resize = random.below(2) == 0 ? "crop" : "stretch";
  options.picture.most_pixels = 1 << 14;
  cli::read_picture(with_png_checksums(std::string(content)), input, shapes[random.below(std::size(shapes))],
                    options);
}

// No mutant has its checksum, so most get one, and then perhaps damage of their own.
void read_cache_entry(std::string_view content) {
  Random random = choices_for(content);
  if (plugin::entry_content("name", content)) return;
  const std::string whole = plugin::entry_header("name", content) + std::string(content);
  std::string file = whole;
  if (random.below(16) == 0) file[random.below(std::ssize(file))] ^= 1;
  if (random.below(16) == 0) file.resize(random.below(std::ssize(file)));
  const std::optional<std::string_view> read = plugin::entry_content("name", file);
  if (read != (file == whole ? std::optional(content) : std::nullopt)) std::abort();
  if (!read) throw InvalidInput("the entry is damaged");
}

// Each line is KEY=VALUE.
void read_delegate_options(std::string_view content) {
  std::vector<std::pair<std::string_view, std::string_view>> options;
  while (!content.empty()) {
    const std::string_view line = content.substr(0, content.find('\n'));
    const size_t equals = line.find('=');
    if (equals != std::string_view::npos)
      options.emplace_back(line.substr(0, equals), line.substr(equals + 1));
    content.remove_prefix(std::min(line.size() + 1, content.size()));
  }
  delegate::read_settings(options);
}

void read_delegate_strings(std::string_view content) {
  const std::vector<std::string> texts = delegate::unpack_strings(content);
  const std::vector<std::string_view> views(texts.begin(), texts.end());
  if (delegate::unpack_strings(delegate::pack_strings(views)) != texts) std::abort();
}

constexpr Target kTargets[] = {
    {"onnx", load_and_run, Format::kProtobuf},
    {"tflite", load_and_run, Format::kTflite},
    {"armnn", load_and_resize, Format::kArmnn},
    {"armnn_deserializer", reserialize, Format::kArmnn},
    {"bundle", load_bundle, Format::kBytes},
    {"decoder", load_and_decode, Format::kProtobuf},
    {"npy", [](std::string_view content) { cli::read_npy(content); }, Format::kBytes},
    {"npy_header", read_npy_header, Format::kBytes},
    {"onnx_text", [](std::string_view content) { armnn::detail::onnx_from_text(content); }, Format::kBytes},
    {"npz", read_npz, Format::kBytes},
    {"pb", [](std::string_view content) { cli::read_onnx_tensor(content); }, Format::kProtobuf},
    {"table", read_table, Format::kBytes},
    {"columns", read_columns, Format::kBytes},
    {"strings", read_strings, Format::kBytes},
    {"labels", read_labels, Format::kBytes},
    {"picture", read_picture, Format::kBytes},
    {"cache", read_cache_entry, Format::kBytes},
    {"delegate_options", read_delegate_options, Format::kBytes},
    {"delegate_strings", read_delegate_strings, Format::kBytes},
};

// CPU time rather than wall time, which a busy machine would use up.
void restart_watchdog() {
  std::signal(SIGPROF, [](int) {
    constexpr std::string_view kMessage = "a hang: the input has used up its CPU time\n";
    [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, kMessage.data(), kMessage.size());
    std::abort();
  });
  const itimerval timer{{}, {kMostCpuSeconds, 0}};
  setitimer(ITIMER_PROF, &timer, nullptr);
}

}  // namespace

bool Target::accepts(std::string_view content) const try {
  restart_watchdog();
  read(content);
  return true;
} catch (const Error&) {
  return false;
}

const Target& target_named(std::string_view argument) {
  std::string names;
  for (const Target& target : kTargets) {
    if (argument == formatted("--target={}", target.name)) return target;
    names += formatted(" {}", target.name);
  }
  std::fprintf(stderr, "the first argument must be --target=NAME, with one of:%s\n", names.c_str());
  std::exit(2);
}

}  // namespace marquet::fuzz
