#include "device.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "kernels/parameters.h"

namespace opencl {
namespace {

std::string binary_of(cl_program program) {
  size_t bytes = 0;
  if (cl().GetProgramInfo(program, CL_PROGRAM_BINARY_SIZES, sizeof bytes, &bytes, nullptr) != CL_SUCCESS)
    return {};
  std::string binary(bytes, 0);
  char* start = binary.data();
  const cl_int status =
      cl().GetProgramInfo(program, CL_PROGRAM_BINARIES, sizeof start, static_cast<void*>(&start), nullptr);
  return status == CL_SUCCESS ? binary : std::string();
}

// A file of kernels/, with the text of each file that an unindented #include names in that line's place.
std::string with_includes(const std::string& file) {
  constexpr std::string_view kDirective = "\n#include \"";
  std::string text = kernel_source(file.c_str());
  for (size_t at = 0; (at = text.find(kDirective, at)) != std::string::npos;) {
    const size_t name = at + kDirective.size();
    const size_t end = text.find('"', name);
    const std::string included = kernel_source(text.substr(name, end - name).c_str());
    text.replace(at + 1, end - at, included);
  }
  return text;
}

Device::Traits traits_of(cl_device_id id) {
  Device::Traits traits{};
  const auto type = property<cl_device_type>(id, CL_DEVICE_TYPE);
  traits.is_cpu = (type & (CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU)) == CL_DEVICE_TYPE_CPU;
  traits.compute_units = static_cast<int>(std::max(property<cl_uint>(id, CL_DEVICE_MAX_COMPUTE_UNITS), 1U));
  traits.largest_group = static_cast<int64_t>(property<size_t>(id, CL_DEVICE_MAX_WORK_GROUP_SIZE));
  traits.local_memory_bytes = static_cast<int64_t>(property<cl_ulong>(id, CL_DEVICE_LOCAL_MEM_SIZE));
  traits.has_local_memory = property<cl_device_local_mem_type>(id, CL_DEVICE_LOCAL_MEM_TYPE) == CL_LOCAL;
  traits.has_half = text_property(id, CL_DEVICE_EXTENSIONS).find("cl_khr_fp16") != std::string::npos;
  traits.rounds_division = (property<cl_device_fp_config>(id, CL_DEVICE_SINGLE_FP_CONFIG) &
                            CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0;
  traits.has_unified_memory = property<cl_bool>(id, CL_DEVICE_HOST_UNIFIED_MEMORY) != 0;
  traits.alignment =
      std::clamp(std::bit_ceil(property<cl_uint>(id, CL_DEVICE_MEM_BASE_ADDR_ALIGN) / 8), 64U, 4096U);
  traits.largest_buffer = static_cast<int64_t>(property<cl_ulong>(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE));
  traits.memory_bytes = static_cast<int64_t>(property<cl_ulong>(id, CL_DEVICE_GLOBAL_MEM_SIZE));
  // A GPU loads 128 bits at a time, even where it computes on scalars.
  const auto width = property<cl_uint>(id, CL_DEVICE_NATIVE_VECTOR_WIDTH_FLOAT);
  traits.lanes = traits.is_cpu ? static_cast<int>(std::clamp(std::bit_floor(width), 4U, 16U)) : 4;
  return traits;
}

}  // namespace

Device& Device::choose(const std::string& wanted) {
  cl_device_id id = find_device(wanted).id;
  static std::mutex choosing;
  // Never destroyed: at exit, the driver may already be gone.
  static auto& devices = *new std::map<cl_device_id, Device>;
  const std::lock_guard lock(choosing);
  return devices.try_emplace(id, id).first->second;
}

Device::Device(cl_device_id id) : id_(id), traits_(traits_of(id)) {
  need(property<cl_bool>(id, CL_DEVICE_COMPILER_AVAILABLE) != 0, "device \"{}\" has no compiler",
       text_property(id, CL_DEVICE_NAME));
  cl_int status = CL_SUCCESS;
  context_ = cl().CreateContext(nullptr, 1, &id_, nullptr, nullptr, &status);
  check(status, "creating a context");
  traits_.works_in_host_memory = traits_.has_unified_memory && writes_reach_host();
}

// A driver may keep a copy of host memory that it is lent, even where the two memories are one. Then what the
// device writes is not seen without a mapping.
bool Device::writes_reach_host() const {
  alignas(kPage) std::array<char, kPage> page{};
  const std::string pattern(kPage, 'x');
  const Owned<cl_mem> from = make_buffer(CL_MEM_COPY_HOST_PTR, kPage, pattern.data());
  const Owned<cl_mem> to = make_buffer(CL_MEM_USE_HOST_PTR, kPage, page.data());
  const Owned<cl_command_queue> queue = make_queue();
  check(cl().EnqueueCopyBuffer(queue.get(), from.get(), to.get(), 0, 0, kPage, 0, nullptr, nullptr),
        "copying a buffer");
  check(cl().Finish(queue.get()), "copying a buffer");
  return std::string_view(page.data(), kPage) == pattern;
}

Owned<cl_command_queue> Device::make_queue() const {
  cl_int status = CL_SUCCESS;
  Owned<cl_command_queue> queue(cl().CreateCommandQueue(context_, id_, 0, &status));
  check(status, "creating a queue");
  return queue;
}

Owned<cl_mem> Device::make_buffer(cl_mem_flags flags, size_t bytes, const void* data) const {
  cl_int status = CL_SUCCESS;
  Owned<cl_mem> buffer(cl().CreateBuffer(context_, flags, bytes, const_cast<void*>(data), &status));
  if (status != CL_SUCCESS) check(status, message("allocating {} bytes", bytes).c_str());
  return buffer;
}

Owned<cl_program> Device::from_binary(std::string_view binary, const std::string& options) const {
  const size_t bytes = binary.size();
  const auto* start = reinterpret_cast<const unsigned char*>(binary.data());
  Owned<cl_program> program(
      cl().CreateProgramWithBinary(context_, 1, &id_, &bytes, &start, nullptr, nullptr));
  if (program && cl().BuildProgram(program.get(), 1, &id_, options.c_str(), nullptr, nullptr) != CL_SUCCESS)
    program.reset();
  return program;
}

Owned<cl_program> Device::from_source(const std::string& source, const std::string& options) const {
  const char* start = source.c_str();
  cl_int status = CL_SUCCESS;
  Owned<cl_program> program(cl().CreateProgramWithSource(context_, 1, &start, nullptr, &status));
  check(status, "creating a program");
  status = cl().BuildProgram(program.get(), 1, &id_, options.c_str(), nullptr, nullptr);
  if (status == CL_SUCCESS) return program;
  size_t bytes = 0;
  cl().GetProgramBuildInfo(program.get(), id_, CL_PROGRAM_BUILD_LOG, 0, nullptr, &bytes);
  std::string log(bytes, 0);
  cl().GetProgramBuildInfo(program.get(), id_, CL_PROGRAM_BUILD_LOG, bytes, log.data(), nullptr);
  constexpr size_t kMostShown = 1000;
  throw Failure(MARQUET_FAULT_BACKEND,
                message("OpenCL error {}: {}", status, log.substr(0, std::min(kMostShown, log.find('\0')))));
}

void Device::build(const std::string& file, const std::string& macros, const kit::Cache& cache,
                   Program& result) const {
  const std::string source = message("{}{}{}{}", kernel_source("functions.h"), kernel_source("parameters.h"),
                                     kernel_source("common.cl"), with_includes(file + ".cl"));
  const std::string options =
      message("-cl-std=CL1.2 -w -DLANES={}{}{}{}", traits_.lanes,
              traits_.rounds_division ? " -cl-fp32-correctly-rounded-divide-sqrt" : " -DROUGH_DIVISION",
              traits_.is_cpu ? " -DON_CPU " : " ", macros);
  result.identity =
      message("{}\n{}\n{}\n{}\n{}", text_property(id_, CL_DEVICE_NAME), text_property(id_, CL_DEVICE_VERSION),
              text_property(id_, CL_DRIVER_VERSION), options, source);
  Owned<cl_program> program;
  const auto take = [&](std::string_view binary) {
    program = from_binary(binary, options);
    return program != nullptr;
  };
  if (!cache.read(result.identity, take)) {
    program = from_source(source, options);
    if (const std::string binary = binary_of(program.get()); !binary.empty())
      cache.write(result.identity, binary);
  }
  cl_int status = CL_SUCCESS;
  cl_kernel kernel = cl().CreateKernel(program.get(), "run", &status);
  check(status, "creating a kernel");
  const auto query = [&](cl_kernel_work_group_info name, size_t& value) {
    check(cl().GetKernelWorkGroupInfo(kernel, id_, name, sizeof value, &value, nullptr), "querying a kernel");
  };
  query(CL_KERNEL_WORK_GROUP_SIZE, result.largest_group);
  query(CL_KERNEL_PREFERRED_WORK_GROUP_SIZE_MULTIPLE, result.group_multiple);
  // On a CPU a group is one thread's task, and small ones share the work out more evenly.
  result.usual_group =
      std::bit_floor(std::min<size_t>(result.largest_group, traits_.is_cpu ? 16 : MOST_WORKERS));
  result.kernel = kernel;
}

Program& Device::program(const std::string& file, const std::string& macros, const kit::Cache& cache) {
  cl();  // Throws in a forked child, where the lock may be held for good.
  const std::lock_guard lock(building_);
  Program& known = programs_[message("{} {}", file, macros)];
  try {
    if (known.kernel == nullptr && known.failure.empty()) build(file, macros, cache, known);
  } catch (const Failure& failure) {
    known.failure = message("the {} kernel can't be built: {}", file, failure.what());
  }
  need(known.kernel != nullptr, "{}", known.failure);
  return known;
}

}  // namespace opencl
