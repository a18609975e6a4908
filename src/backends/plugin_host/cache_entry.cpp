#include "backends/plugin_host/cache_entry.hpp"

#include "backends/plugin_host/digest.hpp"

namespace marquet::plugin {
namespace {

constexpr std::string_view kFirstLine = "Marquet's cache entry, format 1\n";
static_assert(kFirstLine.size() + Digest::kDigits == kEntryHeaderBytes);

}  // namespace

std::string entry_header(std::string_view name, std::string_view content) {
  return std::string(kFirstLine) + Digest().add(name).add(content).text();
}

std::optional<std::string_view> entry_content(std::string_view name, std::string_view file) {
  if (file.size() < kEntryHeaderBytes) return std::nullopt;
  const std::string_view content = file.substr(kEntryHeaderBytes);
  return file.starts_with(entry_header(name, content)) ? std::optional(content) : std::nullopt;
}

}  // namespace marquet::plugin
