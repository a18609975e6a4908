#include "base/os/cores.hpp"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <map>
#include <sstream>

#include "base/os/topology.hpp"

namespace marquet {
namespace {

enum class Version : uint8_t { kOne, kTwo };

bool lists_cpu(const std::string& names) { return ("," + names + ",").find(",cpu,") != std::string::npos; }

// The process's group in each hierarchy that may have a CPU quota. A line is "number:controllers:path".
std::map<Version, std::string> own_groups(const std::string& root) {
  std::map<Version, std::string> groups;
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string number, controllers, path;
       std::getline(file, number, ':') && std::getline(file, controllers, ':') && std::getline(file, path);) {
    if (number == "0" || lists_cpu(controllers)) groups[number == "0" ? Version::kTwo : Version::kOne] = path;
  }
  return groups;
}

// No quota is written as "max" or -1.
int64_t cores_in_group(const std::string& folder, Version version) {
  int64_t quota = 0;
  int64_t period = 0;
  if (version == Version::kTwo) {
    std::ifstream(folder + "/cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "/cpu.cfs_quota_us") >> quota;
    std::ifstream(folder + "/cpu.cfs_period_us") >> period;
  }
  return quota > 0 && period > 0 ? (quota + period - 1) / period : INT32_MAX;
}

}  // namespace

cpu_set_t process_cores() {
  cpu_set_t own;
  cpu_set_t main;
  if (sched_getaffinity(0, sizeof own, &own) != 0) {
    // The machine may have more cores than a set holds.
    CPU_ZERO(&own);
    for (long core = std::max(sysconf(_SC_NPROCESSORS_ONLN), 1L); core-- > 0;) CPU_SET(core, &own);
  }
  if (sched_getaffinity(getpid(), sizeof main, &main) == 0) CPU_OR(&own, &own, &main);
  return own;
}

int64_t cores_in_quota(const std::string& root) {
  const std::map<Version, std::string> groups = own_groups(root);
  int64_t cores = INT32_MAX;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    // A mount shows its hierarchy from the group `top` down, which in a container is the container's own.
    const size_t kind_at = line.find(" - cgroup");
    if (kind_at == std::string::npos) continue;
    std::string skipped, top, folder, kind, options;
    std::istringstream(line) >> skipped >> skipped >> skipped >> top >> folder;
    std::istringstream(line.substr(kind_at)) >> skipped >> kind >> skipped >> options;
    const Version version = kind == "cgroup2" ? Version::kTwo : Version::kOne;
    if (!groups.contains(version) || (version == Version::kOne && !lists_cpu(options))) continue;
    if (top != "/") top += '/';
    std::string path = groups.at(version) + "/";
    path = path.starts_with(top) ? path.substr(top.size() - 1) : "/";
    folder.insert(0, root);
    while (!path.empty()) {
      path.resize(path.rfind('/'));
      cores = std::min(cores, cores_in_group(folder + path, version));
    }
  }
  return cores;
}

int usable_threads(int asked) {
  if (asked == 0) return static_cast<int>(std::min<int64_t>(process_topology().cores, cores_in_quota()));
  const cpu_set_t cores = process_cores();
  return std::min(CPU_COUNT(&cores), asked);
}

}  // namespace marquet
