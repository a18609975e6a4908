#include "runtime/registers.hpp"

#include <utility>

namespace marquet {

void Registers::Cell::hold(Tensor tensor, bool unshared) {
  held = std::move(tensor);
  view = &held;
  fresh = unshared;
}

Tensor Registers::Cell::take() {
  return view == &held && std::exchange(fresh, false) ? held : Tensor::copy_of(*view);
}

Registers::Registers(const Program& run)
    : program(&run), cells(run.registers.size()), stages(run.stages.size()) {
  for (size_t i = 0; i < cells.size(); ++i) {
    if (const ConstantPtr& constant = run.registers[i].constant) cells[i].hold(constant->tensor(), false);
  }
  for (size_t i = 0; i < stages.size(); ++i) {
    for (const auto& body : run.stages[i].bodies) stages[i].bodies.emplace_back(*body);
  }
}

void Registers::clear() {
  held_bytes = 0;
  for (size_t i = 0; i < cells.size(); ++i) {
    Cell& cell = cells[i];
    cell.target = nullptr;
    cell.lasting = nullptr;
    cell.shares = kNone;
    cell.state = nullptr;
    cell.follows = kNone;
    cell.moves = 0;
    cell.charged = 0;
    if (program->registers[i].constant) continue;
    if (cell.view == &cell.held) cell.held = {};
    cell.view = nullptr;
  }
}

void charge(Registers& registers, Registers::Cell& cell, int64_t bytes) {
  registers.held_bytes = checked_add(registers.held_bytes, bytes - std::exchange(cell.charged, bytes));
}

void check_held_bytes(const Registers& registers, const Compiler& compiler) {
  if (registers.held_bytes <= compiler.options.limits.memory_bytes) return;
  fail(Fault::kLimit, "the run's results need {} bytes at once, past the memory_bytes limit of {}",
       registers.held_bytes, compiler.options.limits.memory_bytes);
}

void set_apart(Registers::Cell& input, std::string_view name, std::string_view output,
               const Options& options) {
  if (options.zero_copy == ZeroCopy::kRequire) {
    fail(Fault::kInvalidInput,
         "zero_copy is required, but the buffer for {} must be copied: it overlaps that for {}", Quoted{name},
         Quoted{output});
  }
  input.hold(Tensor::copy_of(*input.view), false);
}

}  // namespace marquet
