// A qemu-user plugin that counts how often each block of guest code runs between the last two times that the
// guest reaches a mark. Only one guest thread may run between them.
//
//   -plugin plugin.so,mark=OFFSET,report=FILE
//
// The mark is OFFSET bytes past the start of the program's code, and must be the target of a jump. The report
// has a line "ADDRESS INSTRUCTIONS RUNS" for each block, then an empty line, then qemu's /proc/self/maps,
// which tells what file an address is in.
#include <cstdint>
#include <deque>
#include <fstream>
#include <mutex>
#include <string>
#include <string_view>
#include <utility>

// Debian ships no qemu-plugin.h. This is version 1 of the interface, which qemu 7.1 to 8.2 have.
extern "C" {
struct Translation;
struct Instruction;
void qemu_plugin_register_vcpu_tb_trans_cb(uint64_t plugin, void (*callback)(uint64_t, Translation*));
void qemu_plugin_register_vcpu_tb_exec_cb(Translation*, void (*callback)(unsigned, void*), int flags, void*);
void qemu_plugin_register_vcpu_tb_exec_inline(Translation*, int operation, void* counter, uint64_t amount);
void qemu_plugin_register_atexit_cb(uint64_t plugin, void (*callback)(uint64_t, void*), void*);
size_t qemu_plugin_tb_n_insns(const Translation*);
uint64_t qemu_plugin_tb_vaddr(const Translation*);
Instruction* qemu_plugin_tb_get_insn(const Translation*, size_t index);
void* qemu_plugin_insn_haddr(const Instruction*);
uint64_t qemu_plugin_start_code();

int qemu_plugin_version = 1;
}

namespace {

constexpr int kAddOperation = 0;
constexpr int kReadsNoRegisters = 0;

struct Block {
  uintptr_t host_address = 0;
  size_t instructions = 0;
  uint64_t runs_since_mark = 0;
  uint64_t runs_between_marks = 0;
};

struct Counter {
  uint64_t mark = 0;
  int marks_reached = 0;
  std::string report;
  std::mutex mutex;
  std::deque<Block> blocks;  // Translated code holds their addresses.
};

Counter* counter = nullptr;  // Never freed, as qemu may call `on_end` after static destructors have run.

void on_mark(unsigned /*cpu*/, void* /*data*/) {
  const std::scoped_lock lock(counter->mutex);
  ++counter->marks_reached;
  for (Block& block : counter->blocks) block.runs_between_marks = std::exchange(block.runs_since_mark, 0);
}

void on_translation(uint64_t /*plugin*/, Translation* code) {
  if (qemu_plugin_tb_vaddr(code) == qemu_plugin_start_code() + counter->mark)
    qemu_plugin_register_vcpu_tb_exec_cb(code, on_mark, kReadsNoRegisters, nullptr);
  const std::scoped_lock lock(counter->mutex);
  const void* address = qemu_plugin_insn_haddr(qemu_plugin_tb_get_insn(code, 0));
  counter->blocks.push_back(
      {.host_address = reinterpret_cast<uintptr_t>(address), .instructions = qemu_plugin_tb_n_insns(code)});
  qemu_plugin_register_vcpu_tb_exec_inline(code, kAddOperation, &counter->blocks.back().runs_since_mark, 1);
}

void on_end(uint64_t /*plugin*/, void* /*data*/) {
  if (counter->marks_reached < 2) return;
  std::ofstream report(counter->report);
  for (const Block& block : counter->blocks) {
    if (block.runs_between_marks > 0)
      report << block.host_address << ' ' << block.instructions << ' ' << block.runs_between_marks << '\n';
  }
  report << '\n' << std::ifstream("/proc/self/maps").rdbuf();
}

}  // namespace

extern "C" int qemu_plugin_install(uint64_t plugin, const void* /*info*/, int count, char** arguments) {
  counter = new Counter;
  for (int i = 0; i < count; ++i) {
    const std::string_view argument = arguments[i];
    const std::string value(argument.substr(argument.find('=') + 1));
    if (argument.starts_with("mark=")) counter->mark = std::stoull(value);
    if (argument.starts_with("report=")) counter->report = value;
  }
  qemu_plugin_register_vcpu_tb_trans_cb(plugin, on_translation);
  qemu_plugin_register_atexit_cb(plugin, on_end, nullptr);
  return 0;
}
