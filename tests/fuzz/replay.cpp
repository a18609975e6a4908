// Runs a target without libFuzzer, on a folder's files and then on seeded mutants of them:
//     marquet_fuzz --target=NAME FOLDER MUTANTS SEED
// Each input is first saved as "last-input" in the working folder, where a crash leaves it.

#include <fcntl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <vector>

#include "files/disk.hpp"
#include "marquet/error.hpp"
#include "targets.hpp"

int main(int count, char** arguments) {
  using namespace marquet;
  const fuzz::Target& target = fuzz::target_named(count > 1 ? arguments[1] : "");
  if (count != 5) {
    std::fputs("usage: marquet_fuzz --target=NAME FOLDER MUTANTS SEED\n", stderr);
    return 2;
  }
  const int last_input = open("last-input", O_WRONLY | O_CREAT, 0644);
  const auto accepts = [&](const std::string& content) {
    if (pwrite(last_input, content.data(), content.size(), 0) < 0 ||
        ftruncate(last_input, content.size()) != 0) {
      throw Error("last-input can't be written");
    }
    return target.accepts(content);
  };

  std::vector<std::string> seeds;
  int accepted_seeds = 0;
  for (const std::string& path : cli::files_in(arguments[2])) {
    accepted_seeds += accepts(seeds.emplace_back(cli::read_file(path)));
  }
  fuzz::Random random(std::stoull(arguments[4]));
  int accepted_mutants = 0;
  for (int left = std::stoi(arguments[3]); left > 0 && !seeds.empty(); --left) {
    std::string mutant = seeds[random.below(seeds.size())];
    mutate(target.format, mutant, random);
    accepted_mutants += accepts(mutant);
  }
  std::printf("{\"seeds\": %zu, \"accepted_seeds\": %d, \"accepted_mutants\": %d}\n", seeds.size(),
              accepted_seeds, accepted_mutants);
}
