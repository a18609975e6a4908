#include "compile/compiler.hpp"

#include <algorithm>

#include "compile/lasting_imports.hpp"

namespace marquet {

Compiler::Compiler(std::vector<ChosenBackend> chosen, Options given)
    : backends(std::move(chosen)), kinds{host_memory()}, options(std::move(given)) {
  for (const ChosenBackend& entry : backends) {
    std::vector<KindId>& own = kinds_of.emplace_back();
    for (const MemoryKindPtr& kind :
         entry.backend ? entry.backend->memory_kinds() : std::vector<MemoryKindPtr>()) {
      const auto known = std::find_if(kinds.begin(), kinds.end(), [&](const MemoryKindPtr& other) {
        return other->traits.id == kind->traits.id;
      });
      own.push_back(static_cast<KindId>(known - kinds.begin()));
      if (known != kinds.end()) continue;
      kinds.push_back(kind);
      if (kind->traits.import_sources != 0)
        import_alignment = std::max(import_alignment, kind->traits.alignment);
    }
    if (own.empty()) own.push_back(kHostKind);
  }
  sharing = Sharing(kinds, kinds_of);
  imports = std::make_shared<LastingImports>(kinds);
}

bool Compiler::can_use(BackendId backend, KindId kind) const {
  return std::ranges::count(kinds_of[backend], sharing.writer_of(kind)) != 0;
}

}  // namespace marquet
