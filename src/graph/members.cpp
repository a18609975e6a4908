#include "graph/members.hpp"

#include "base/dims.hpp"
#include "graph/strings.hpp"

namespace marquet {

Members& Members::to_edit(Tensor& sequence) {
  if (sequence.members_.use_count() > 1) sequence.members_ = std::make_shared<Members>(*sequence.members_);
  return *sequence.members_;
}

void Members::insert(Tensor& sequence, int64_t position, Tensor item) {
  const int64_t bytes = checked_add(total_bytes(sequence), total_bytes(item));
  Members& members = to_edit(sequence);
  members.items.insert(members.items.begin() + position, std::move(item));
  members.bytes = bytes;
}

void Members::erase(Tensor& sequence, int64_t position) {
  const int64_t bytes = total_bytes(sequence) - total_bytes(sequence.items()[position]);
  Members& members = to_edit(sequence);
  members.items.erase(members.items.begin() + position);
  members.bytes = bytes;
}

}  // namespace marquet
