// CPU quotas, read from trees laid out as the kernel's cgroup documents describe.

#include "base/os/cores.hpp"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

namespace marquet::testing {
namespace {

class Quota : public ::testing::Test {
 protected:
  ~Quota() override { std::filesystem::remove_all(root_); }

  void write(const std::string& path, const std::string& text) const {
    std::filesystem::create_directories(std::filesystem::path(root_ + path).parent_path());
    std::ofstream(root_ + path) << text << "\n";
  }
  void write_version_1(const std::string& folder, const std::string& quota) const {
    write(folder + "/cpu.cfs_quota_us", quota);
    write(folder + "/cpu.cfs_period_us", "100000");
  }
  int64_t cores() const { return cores_in_quota(root_); }

 private:
  std::string root_ = ::testing::TempDir() + "marquet_cores_test_" + std::to_string(getpid());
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

}  // namespace
}  // namespace marquet::testing
