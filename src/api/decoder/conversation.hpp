#pragma once

#include "api/decoder/stepper.hpp"

namespace marquet::decoding {

// The tokens of one conversation. They are the truth, and the caches are brought in line with them when
// logits are next needed. So rewinding can't fail, and a call that fails has nothing to undo. Its calls take
// turns.
class Conversation {
 public:
  Conversation(std::shared_ptr<Engine> engine, ProgramCache& cache, const DecoderOptions& options);

  int64_t length() const;
  // kNoLimit if there is none.
  int64_t max_length() const { return max_length_; }
  int64_t vocabulary() const { return programs_->vocabulary; }
  void rewind(int64_t length);

  // Spans some calls of one thread's.
  class Access {
   public:
    explicit Access(Conversation& conversation);

    // Counts the changes to the tokens.
    uint64_t revision() const { return self_.revision_; }
    // Throws unless these are ids, and fit with `spare` more.
    void check(std::span<const int64_t> tokens, int64_t spare) const;
    // Appends checked tokens, of which there may be none, and returns the logits after the last of all.
    Tensor feed(std::span<const int64_t> tokens) const;
    // The model sees it only when more is fed.
    void append(int64_t token) const;

   private:
    Conversation& self_;
    const Turn turn_;
  };

 private:
  // First, because all else points into it.
  std::shared_ptr<Engine> engine_;
  NamedTensors fixed_;
  std::shared_ptr<const DecoderPrograms> programs_;
  int64_t asked_length_;
  std::unique_ptr<Stepper> stepper_;
  int64_t max_length_;

  TurnLock turns_;
  std::vector<int64_t> tokens_;  // Changed under a BriefLock too.
  uint64_t revision_ = 0;
  int64_t cached_ = 0;  // How many of them the caches hold. They may hold others after those.
};

}  // namespace marquet::decoding
