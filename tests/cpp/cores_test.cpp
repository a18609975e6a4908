// CPU quotas and kinds of core, read from trees laid out as the kernel's documents on cgroups and sysfs
// describe.

#include "base/os/cores.hpp"

#include <tuple>

#include "base/os/topology.hpp"
#include "made_up_root.hpp"

namespace marquet::testing {
namespace {

class Quota : public MadeUpRoot {
 protected:
  void write_version_1(const std::string& folder, const std::string& quota) const {
    write(folder + "/cpu.cfs_quota_us", quota);
    write(folder + "/cpu.cfs_period_us", "100000");
  }
  int64_t cores() const { return cores_in_quota(root()); }
};

TEST_F(Quota, IsAbsentWithoutCgroups) { EXPECT_EQ(cores(), INT32_MAX); }

TEST_F(Quota, OfVersion1IsReadAtTheProcessesOwnPathAndAbove) {
  write("/proc/self/cgroup", "7:cpuset:/other\n4:cpu,cpuacct:/system.slice/a:b.service\n0::/");
  write("/proc/self/mountinfo",
        "30 25 0:26 / /sys/fs/cgroup/cpuset rw shared:9 - cgroup cgroup rw,cpuset\n"
        "31 25 0:27 / /sys/fs/cgroup/cpu,cpuacct rw shared:10 - cgroup cgroup rw,cpu,cpuacct\n"
        "32 25 0:28 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw");
  const std::string top = "/sys/fs/cgroup/cpu,cpuacct";
  write_version_1(top, "-1");
  write_version_1(top + "/other", "100000");
  EXPECT_EQ(cores(), INT32_MAX);
  write_version_1(top + "/system.slice/a:b.service", "450000");
  EXPECT_EQ(cores(), 5);
  write_version_1(top + "/system.slice", "300000");
  EXPECT_EQ(cores(), 3);
}

TEST_F(Quota, OfAContainerLiesAtTheTopOfItsMount) {
  write("/proc/self/cgroup", "4:cpu:/docker/1a/worker");
  write("/proc/self/mountinfo", "31 25 0:27 /docker/1a /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu");
  write_version_1("/sys/fs/cgroup/cpu", "400000");
  EXPECT_EQ(cores(), 4);
  write_version_1("/sys/fs/cgroup/cpu/worker", "50000");
  EXPECT_EQ(cores(), 1);
}

TEST_F(Quota, OfVersion2IsTheTightestOnThePath) {
  write("/proc/self/cgroup", "0::/pods/one");
  write("/proc/self/mountinfo", "32 25 0:28 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw,nsdelegate");
  write("/sys/fs/cgroup/pods/one/cpu.max", "max 100000");
  write("/sys/fs/cgroup/pods/cpu.max", "100000 50000");
  EXPECT_EQ(cores(), 2);
}

// Cores of one kind, whose hardware threads have neighbouring numbers. What is 0 is left out of sysfs.
struct Cluster {
  int cores = 4;
  int threads = 1;
  int capacity = 0;
  int megahertz = 0;
  int l1_kib = 0;
  int l2_kib = 0;
  int l2_sharers = 1;
};

class Machine : public MadeUpRoot {
 protected:
  static std::string folder(int cpu) { return "/sys/devices/system/cpu/cpu" + std::to_string(cpu) + "/"; }

  void write_number(const std::string& path, int number, const char* unit = "") const {
    if (number > 0) write(path, std::to_string(number) + unit);
  }
  void write_cache(int cpu, int index, int level, const char* type, int kib,
                   const std::string& sharers) const {
    const std::string cache = folder(cpu) + "cache/index" + std::to_string(index) + "/";
    write_number(cache + "level", level);
    write(cache + "type", type);
    write_number(cache + "size", kib, "K");
    write(cache + "shared_cpu_list", sharers);
  }

  void add(const Cluster& cluster) {
    for (int i = 0; i < cluster.cores * cluster.threads; ++i) {
      const int cpu = cpus_ + i;
      const auto neighbours = [&](int count) {
        const int first = cpu - i % count;
        return std::to_string(first) + (count > 1 ? "-" + std::to_string(first + count - 1) : "");
      };
      write(folder(cpu) + "topology/thread_siblings_list", neighbours(cluster.threads));
      write_number(folder(cpu) + "cpu_capacity", cluster.capacity);
      write_number(folder(cpu) + "cpufreq/cpuinfo_max_freq", cluster.megahertz, "000");
      write_cache(cpu, 0, 1, "Data", cluster.l1_kib, neighbours(cluster.threads));
      write_cache(cpu, 1, 1, "Instruction", 16, neighbours(cluster.threads));
      write_cache(cpu, 2, 2, "Unified", cluster.l2_kib, neighbours(cluster.threads * cluster.l2_sharers));
      write_cache(cpu, 3, 3, "Unified", 2048, "0-255");
    }
    cpus_ += cluster.cores * cluster.threads;
  }

  // For a process that may use these CPUs.
  Topology read(int first, int last) const {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (int cpu = first; cpu <= last; ++cpu) CPU_SET(cpu, &cpus);
    return read_topology(cpus, root());
  }
  // The cores, and their first and second caches in KiB.
  using Found = std::tuple<int, int64_t, int64_t>;
  Found on(int first, int last) const {
    const Topology topology = read(first, last);
    return {topology.cores, topology.l1_bytes / 1024, topology.l2_bytes / 1024};
  }

 private:
  int cpus_ = 0;
};

TEST_F(Machine, WithoutSysfsHasEqualCoresAndUnknownCaches) { EXPECT_EQ(on(2, 7), Found(6, 0, 0)); }

TEST_F(Machine, RaspberryPi5) {
  add({.capacity = 1024, .megahertz = 2400, .l1_kib = 64, .l2_kib = 512});
  EXPECT_EQ(on(0, 3), Found(4, 64, 512));
  EXPECT_EQ(on(2, 3), Found(2, 64, 512));
}

TEST_F(Machine, RaspberryPi4SharesItsSecondCache) {
  add({.capacity = 1024, .l1_kib = 32, .l2_kib = 1024, .l2_sharers = 4});
  EXPECT_EQ(on(0, 3), Found(4, 32, 256));
}

TEST_F(Machine, WhoseFirmwareGivesNoSizes) {
  add({.capacity = 1024, .l2_sharers = 4});
  EXPECT_EQ(on(0, 3), Found(4, 0, 0));
}

TEST_F(Machine, Rk3588UsesItsLittleCoresOnlyIfItHasNoOthers) {
  add({.capacity = 414, .megahertz = 1800, .l1_kib = 32, .l2_kib = 128});
  add({.cores = 2, .capacity = 1024, .megahertz = 2352, .l1_kib = 64, .l2_kib = 512});
  add({.cores = 2, .capacity = 1002, .megahertz = 2304, .l1_kib = 64, .l2_kib = 512});
  EXPECT_EQ(on(0, 7), Found(4, 64, 512));
  EXPECT_EQ(on(2, 4), Found(1, 64, 512));
  EXPECT_EQ(on(0, 3), Found(4, 32, 128));
  EXPECT_EQ(read(0, 7).most_equal_threads, 4);
  EXPECT_EQ(read(4, 7).most_equal_threads, INT32_MAX);
}

TEST_F(Machine, HybridIntelIsRatedByItsClocks) {
  add({.cores = 6, .threads = 2, .capacity = 1024, .megahertz = 5100, .l1_kib = 48, .l2_kib = 2048});
  add({.cores = 8, .capacity = 1024, .megahertz = 3800, .l1_kib = 32, .l2_kib = 2048, .l2_sharers = 4});
  add({.cores = 2, .capacity = 1024, .megahertz = 2500, .l1_kib = 32, .l2_kib = 2048, .l2_sharers = 2});
  EXPECT_EQ(on(0, 21), Found(14, 32, 512));
  EXPECT_EQ(on(0, 11), Found(6, 48, 2048));
  EXPECT_EQ(read(0, 21).most_equal_threads, 6);
}

TEST_F(Machine, AServerCountsEachCoreOnce) {
  constexpr int kCores = 16;
  for (int cpu = 0; cpu < 2 * kCores; ++cpu) {
    const std::string siblings = std::to_string(cpu % kCores) + "," + std::to_string(cpu % kCores + kCores);
    write(folder(cpu) + "topology/thread_siblings_list", siblings);
    write_cache(cpu, 0, 1, "Data", 48, siblings);
    write_cache(cpu, 1, 2, "Unified", 1280, siblings);
  }
  EXPECT_EQ(on(0, 31), Found(16, 48, 1280));
  EXPECT_EQ(on(12, 19), Found(8, 48, 1280));
  EXPECT_EQ(read(0, 31).most_equal_threads, INT32_MAX);
}

TEST_F(Machine, WithFilesThatMakeNoSenseStillHasItsCores) {
  add({.l1_kib = 32, .l2_kib = 512});
  write(folder(0) + "topology/thread_siblings_list", "none");
  write(folder(1) + "topology/thread_siblings_list", "1,5000-2000000000");
  write(folder(0) + "cpu_capacity", "1024");
  write(folder(0) + "cache/index2/size", "-4K");
  EXPECT_EQ(on(0, 3), Found(4, 32, 0));
}

TEST(ThisMachine, GivesAtLeastOneThreadByDefaultAndNoMoreThanCanRun) {
  EXPECT_GE(usable_threads(0), 1);
  EXPECT_LE(usable_threads(0), usable_threads(CPU_SETSIZE));
}

}  // namespace
}  // namespace marquet::testing
