#include "runtime/hazards.hpp"

#include <algorithm>

#include "base/message.hpp"
#include "graph/overlap.hpp"

namespace marquet {

struct Reservation::Entry {
  const void* stream;
  std::shared_ptr<const Completion> run;
  Bindings reads;
  Bindings writes;
};

namespace {

using Conflict = Reservation::Conflict;
using Claims = std::list<Reservation::Entry>;
using Tensors = std::span<const Binding>;

constinit std::atomic<bool> has_claims = false;

// The newest first, under its BriefLock.
Claims& claims() {
  return *made_once([] { return std::make_unique<Claims>(); });
}

bool overlaps(Tensors some, const Binding& one) {
  return std::ranges::any_of(some,
                             [&](const Binding& other) { return may_overlap(other.tensor, one.tensor); });
}

bool overlaps(Tensors some, Tensors others) {
  return std::ranges::any_of(others, [&](const Binding& one) { return overlaps(some, one); });
}

// A stream's runs end in order, so its newest conflict stands for the rest, and a long backlog adds nothing.
std::vector<Conflict> conflicts_in(const Claims& all, Tensors reads, Tensors writes) {
  std::vector<Conflict> found;
  for (const Reservation::Entry& entry : all) {
    if (entry.run->is_withdrawn() || entry.run->has_ended()) continue;
    const auto is_known = [&](const Binding* input) {
      return std::ranges::any_of(found, [&](const Conflict& known) {
        return known.stream == entry.stream && (input == nullptr || known.input == input);
      });
    };
    for (const Binding& input : reads) {
      if (!is_known(&input) && overlaps(entry.writes, input))
        found.push_back({.stream = entry.stream, .run = entry.run, .input = &input});
    }
    if (!is_known(nullptr) && (overlaps(entry.writes, writes) || overlaps(entry.reads, writes)))
      found.push_back({.stream = entry.stream, .run = entry.run});
  }
  return found;
}

std::vector<Conflict> conflicts_of(Tensors reads, Tensors writes) {
  if (!has_claims) return {};
  const Claims& all = claims();
  const BriefLock lock(&all);
  return conflicts_in(all, reads, writes);
}

}  // namespace

Reservation::Reservation(const void* stream, std::shared_ptr<const Completion> run, Bindings reads,
                         Bindings writes) {
  if (reads.empty() && writes.empty()) return;
  Claims own;
  own.push_back(
      {.stream = stream, .run = std::move(run), .reads = std::move(reads), .writes = std::move(writes)});
  entry_ = own.begin();
  Claims& all = claims();
  const BriefLock lock(&all);
  earlier_ = conflicts_in(all, entry_->reads, entry_->writes);
  all.splice(all.begin(), own);
  has_claims = is_entered_ = true;
}

Reservation::~Reservation() {
  if (!is_entered_) return;
  Claims freed_after_lock;
  Claims& all = claims();
  const BriefLock lock(&all);
  freed_after_lock.splice(freed_after_lock.begin(), all, entry_);
  has_claims = !all.empty();
}

void Reservation::await_earlier() const {
  for (const Conflict& conflict : earlier_) {
    conflict.run->await_end();
    if (conflict.input != nullptr && conflict.run->has_failed()) {
      fail(Fault::kCancelled, "input {} was to be written by an earlier run, which failed or was cancelled",
           Quoted{conflict.input->name});
    }
  }
}

bool has_pending_write(const Binding& tensor) { return !conflicts_of({&tensor, 1}, {}).empty(); }

void await_conflicts(Tensors reads, Tensors writes) {
  for (const Conflict& conflict : conflicts_of(reads, writes)) conflict.run->await_end();
}

}  // namespace marquet
