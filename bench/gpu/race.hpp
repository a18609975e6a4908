#pragma once

// Times one row on all the engines in turn, and checks their results. This is the part that touches drivers.

#include <array>
#include <bitset>

#include "rows.hpp"
#include "settings.hpp"
#include "side.hpp"

namespace gpu_check {

enum Engine : int { kCpu, kOpencl, kClblast, kPytorch, kEngines };
constexpr const char* kEngineNames[kEngines] = {"cpu", "opencl", "CLBlast", "PyTorch"};

// It lies in memory that the parent shares, and so tells how far a race got if that crashes or hangs.
struct Result {
  Engine running = kCpu;
  std::array<double, kEngines> seconds{};  // 0 where there is no figure.
  double first_run = 0;                    // On opencl, with loading and compiling.
  double error = 0;                        // Of opencl against cpu, as a part of the largest output.
  double flops = 0;
  bool failed = false;  // One of Marquet's backends threw, or they disagree.
};

class Race {
 public:
  // `note` takes what else the report should say.
  Race(const Settings& settings, std::bitset<kEngines> left_out, void (*note)(const std::string&))
      : settings_(settings), left_out_(left_out), note_(note) {}

  // Spends about this long on timing, once all engines are warm.
  void run(const Row& row, double seconds, Result& result);

 private:
  struct Entry {
    Engine engine;
    std::unique_ptr<Side> side;
    std::vector<double> times{};
  };

  bool start_peer(Engine engine);
  std::vector<std::unique_ptr<Side>> sides_of(Engine engine, const Row& row, const Net& net);
  std::vector<Entry> warm_up(const Row& row, const Net& net, Result& result);
  void blame(const Row& row, Result& result, const std::string& reason) const;

  const Settings& settings_;
  std::bitset<kEngines> left_out_;
  void (*note_)(const std::string&);
  std::optional<Clblast> clblast_;
  std::optional<Pytorch> pytorch_;
};

}  // namespace gpu_check
