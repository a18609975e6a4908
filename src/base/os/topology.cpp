#include "base/os/topology.hpp"

#include <algorithm>
#include <fstream>
#include <map>
#include <utility>
#include <vector>

#include "base/os/cores.hpp"
#include "base/os/locks.hpp"

namespace marquet {
namespace {

// The files of one CPU. One that is missing reads as 0 or as empty.
class CpuFiles {
 public:
  CpuFiles(const std::string& root, int cpu)
      : folder_(root + "/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/") {}

  template <class T>
  T read(const std::string& name) const {
    T value{};
    std::ifstream(folder_ + name) >> value;
    return value;
  }

  // Written as in "0-3,8".
  cpu_set_t read_cpus(const std::string& name) const {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    std::ifstream file(folder_ + name);
    for (int first = 0; file >> first; file.ignore()) {
      int last = first;
      if (file.peek() == '-') file.ignore() >> last;
      for (int cpu = std::max(first, 0); cpu <= std::min(last, CPU_SETSIZE - 1); ++cpu) CPU_SET(cpu, &cpus);
    }
    return cpus;
  }

 private:
  std::string folder_;
};

struct Core {
  CpuFiles files;
  int threads = 1;
  int64_t capacity = 0;
};

std::vector<Core> cores_of(const cpu_set_t& cpus, const std::string& root) {
  std::vector<Core> cores;
  cpu_set_t seen;
  CPU_ZERO(&seen);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &cpus) || CPU_ISSET(cpu, &seen)) continue;
    const CpuFiles files(root, cpu);
    const cpu_set_t siblings = files.read_cpus("topology/thread_siblings_list");
    CPU_OR(&seen, &seen, &siblings);
    cores.push_back({.files = files, .threads = std::max(CPU_COUNT(&siblings), 1)});
  }
  return cores;
}

// By the first of these measures that is known for all the cores and tells some of them apart.
void rate(std::vector<Core>& cores) {
  for (const char* measure : {"cpu_capacity", "cpufreq/cpuinfo_max_freq"}) {
    const bool known = std::ranges::all_of(cores, [&](Core& core) {
      core.capacity = core.files.read<int64_t>(measure);
      return core.capacity > 0;
    });
    const auto differs = [&](const Core& core) { return core.capacity != cores[0].capacity; };
    if (known && std::ranges::any_of(cores, differs)) return;
  }
  for (Core& core : cores) core.capacity = 0;
}

void note_caches(const Core& core, Topology& topology) {
  for (int index = 0;; ++index) {
    const std::string cache = "cache/index" + std::to_string(index) + "/";
    const int level = core.files.read<int>(cache + "level");
    if (level != 1 && level != 2) return;
    if (core.files.read<std::string>(cache + "type") == "Instruction") continue;
    const cpu_set_t sharers = core.files.read_cpus(cache + "shared_cpu_list");
    // Sizes are written as in "512K".
    const int64_t bytes = int64_t{core.files.read<int>(cache + "size")} * 1024 /
                          std::max(CPU_COUNT(&sharers) / core.threads, 1);
    int64_t& least = level == 1 ? topology.l1_bytes : topology.l2_bytes;
    if (bytes > 0 && (least == 0 || bytes < least)) least = bytes;
  }
}

}  // namespace

Topology read_topology(const cpu_set_t& cpus, const std::string& root) {
  std::vector<Core> cores = cores_of(cpus, root);
  rate(cores);
  int64_t best = 0;
  for (const Core& core : cores) best = std::max(best, core.capacity);
  Topology topology;
  // Cores of one design differ by less than this in their highest clocks.
  constexpr double kAlike = 0.85;
  const int64_t fast = std::ranges::count_if(cores, [&](const Core& core) {
    return static_cast<double>(core.capacity) >= kAlike * static_cast<double>(best);
  });
  if (fast < std::ssize(cores)) topology.most_equal_threads = static_cast<int>(fast);
  std::map<std::pair<int64_t, int>, const Core*> kinds;
  for (const Core& core : cores) {
    if (2 * core.capacity < best) continue;
    ++topology.cores;
    kinds.emplace(std::pair(core.capacity, core.threads), &core);
  }
  for (const auto& [kind, core] : kinds) note_caches(*core, topology);
  return topology;
}

Topology process_topology() {
  const cpu_set_t cpus = process_cores();
  const auto& first = made_once([&] { return std::pair(cpus, read_topology(cpus)); });
  return CPU_EQUAL(&cpus, &first.first) ? first.second : read_topology(cpus);
}

}  // namespace marquet
