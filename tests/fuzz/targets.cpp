#include "targets.hpp"

#include <sys/mman.h>
#include <sys/time.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <cstdlib>

#include "files/jpeg_tables.hpp"
#include "files/labels.hpp"
#include "files/number_table.hpp"
#include "files/numpy.hpp"
#include "files/onnx_tensor.hpp"
#include "files/picture.hpp"
#include "files/stb_image.hpp"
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

void read_npz(std::string_view content) {
  const cli::Npz archive(content);
  for (size_t index = 0; index < archive.names().size(); ++index) archive.read(index);
}

void read_table(std::string_view content) {
  Random random = choices_for(content);
  cli::read_number_table(content, random.below(4) == 0 ? std::optional<int>(random.below(3)) : std::nullopt);
}

void read_labels(std::string_view content) {
  static const int file = memfd_create("labels", 0);
  if (ftruncate(file, 0) != 0 || pwrite(file, content.data(), content.size(), 0) < 0) std::abort();
  const cli::Labels labels("/proc/self/fd/" + std::to_string(file));
  for (const size_t classes : {labels.size() - 1, labels.size(), size_t{10}}) labels.for_classes(classes);
}

void read_picture(std::string_view content) {
  if (!cli::is_picture(content)) throw InvalidInput("it is not a picture");
  int width = 0;
  int height = 0;
  cli::check_jpeg_tables(content);
  stbi_info_from_memory(reinterpret_cast<const stbi_uc*>(content.data()), static_cast<int>(content.size()),
                        &width, &height, nullptr);
  if (std::abs(int64_t{width} * height) > 1 << 14) throw LimitExceeded("the picture would be slow to decode");
  Random random = choices_for(content);
  const Shape shapes[] = {{1, 3, 5, 7}, {1, -1, -1, 3}, {6, 6}, {-1, 4, 2, -1}, {1, 1, -1, -1}};
  cli::PictureOptions options;
  options.resize = random.below(2) == 0 ? "crop" : "stretch";
  cli::read_picture(content, shapes[random.below(std::size(shapes))], options, false);
}

constexpr Target kTargets[] = {
    {"onnx", load_and_run, Format::kProtobuf},
    {"tflite", load_and_run, Format::kTflite},
    {"npy", [](std::string_view content) { cli::read_npy(content); }, Format::kBytes},
    {"npz", read_npz, Format::kBytes},
    {"pb", [](std::string_view content) { cli::read_onnx_tensor(content); }, Format::kProtobuf},
    {"table", read_table, Format::kBytes},
    {"labels", read_labels, Format::kBytes},
    {"picture", read_picture, Format::kBytes},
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
    if (argument == cli::cat("--target=", target.name)) return target;
    names += cli::cat(" ", target.name);
  }
  std::fprintf(stderr, "the first argument must be --target=NAME, with one of:%s\n", names.c_str());
  std::exit(2);
}

}  // namespace marquet::fuzz
