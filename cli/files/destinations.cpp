#include "files/destinations.hpp"

#include <algorithm>
#include <map>
#include <set>

#include "files/disk.hpp"
#include "text.hpp"

namespace marquet::cli {
namespace {

[[noreturn]] void refuse_shared(const std::string& first, const std::string& second) {
  throw Error(formatted("two results would be written to {}{}: give each a file of its own", first,
                        first == second ? "" : ", which is also " + second));
}

}  // namespace

void check_destinations(const std::vector<std::string>& destinations,
                        const std::vector<std::string>& sources) {
  std::map<std::string, std::string> to_make;
  std::map<FileId, std::string> to_replace;
  for (const std::string& path : destinations) {
    if (path.empty()) continue;
    const std::string place = exists(path) ? path : resolved(path);
    if (const std::optional<FileId> id = file_id(place)) {
      if (!to_replace.emplace(*id, path).second) refuse_shared(to_replace[*id], path);
    } else if (!exists(place) && !to_make.emplace(place, path).second) {
      refuse_shared(to_make[place], path);
    }
  }
  if (to_replace.empty()) return;

  for (const std::string& source : sources) {
    const std::optional<FileId> id = file_id(source);
    if (!id || !to_replace.contains(*id)) continue;
    throw Error(formatted("writing {} would replace {}, which this command reads: send the results elsewhere",
                          to_replace[*id], source));
  }
}

std::vector<std::string> distinct_names(const std::vector<std::vector<std::string>>& wishes) {
  std::vector<std::string> names(wishes.size());
  std::set<std::string> spoken_for{""};
  for (size_t rank = 0; !wishes.empty() && rank < wishes[0].size(); ++rank) {
    std::map<std::string, std::vector<size_t>> wishers;
    for (size_t item = 0; item < wishes.size(); ++item) {
      if (names[item].empty()) wishers[wishes[item][rank]].push_back(item);
    }
    for (const auto& [name, items] : wishers) {
      if (spoken_for.insert(name).second && items.size() == 1) names[items[0]] = name;
    }
  }
  std::map<std::string, int64_t> copies;
  for (size_t item = 0; item < wishes.size(); ++item) {
    while (names[item].empty()) {
      const std::string& first = *std::ranges::find_if_not(wishes[item], &std::string::empty);
      const std::string numbered = formatted("{}_{}", first, ++copies[first]);
      if (spoken_for.insert(numbered).second) names[item] = numbered;
    }
  }
  return names;
}

}  // namespace marquet::cli
