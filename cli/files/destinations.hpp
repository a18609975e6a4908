// Where results go: never over a file that the command reads, nor over each other.
#pragma once

#include <string>
#include <vector>

namespace marquet::cli {

// Throws if writing `destinations` would change one of `sources`, or if two of them are one file. Links and
// other spellings are seen through. Empty paths, devices and pipes pass.
void check_destinations(const std::vector<std::string>& destinations,
                        const std::vector<std::string>& sources);

// A different file name for each item, given its wishes in order. An empty wish is none. A wish that several
// items share goes to none of them, so that no name misleads. Where all are shared, the first is numbered.
std::vector<std::string> distinct_names(const std::vector<std::vector<std::string>>& wishes);

}  // namespace marquet::cli
