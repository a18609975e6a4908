// CLBlast, through its C interface, on the device that opencl picks.

#include <dlfcn.h>

#include <stdexcept>

#include "api.hpp"
#include "side.hpp"

namespace gpu_check {

using opencl::check;
using opencl::cl;
using opencl::Owned;

struct Clblast::Session {
  void* library = nullptr;
  cl_context context = nullptr;  // CLBlast keeps its programs by context, so all nets share one.
  cl_command_queue queue = nullptr;
};

namespace {

// The values of CLBlast's enumerations.
constexpr int kRowMajor = 101;
constexpr int kAsGiven = 111;
constexpr int kTransposed = 112;
constexpr int kCrossCorrelation = 151;

constexpr size_t kStart = 0;  // Of a buffer.
constexpr size_t kOne = 1;

class ClblastSide : public Side {
 public:
  ClblastSide(const Clblast::Session& session, const Net& net)
      : session_(session),
        result_(marquet::DType::kFloat32, net.result_shape),
        x_shape_(net.arrays[0].values.shape()),
        x_(buffer(net.arrays[0].values.bytes(), net.arrays[0].values.address())),
        w_(buffer(net.arrays[1].values.bytes(), net.arrays[1].values.address())),
        y_(zeros(result_.count())) {}

  void plan_product() { add_product(x_, w_, x_shape_[0], result_.shape()[1], x_shape_[1]); }

  void plan_convgemm(const Convolution& layer) {
    add_window("CLBlastSconvgemm", layer, static_cast<size_t>(layer.filters), kOne, x_, kStart, w_, kStart,
               y_, kStart);
  }

  void plan_im2col(const Convolution& layer) {
    const size_t depth = x_shape_[1] * layer.taps * layer.taps;
    const size_t pixels = result_.count() / layer.filters;
    cl_mem patches = x_;
    if (layer.taps > 1 || layer.stride > 1) {
      patches = zeros(depth * pixels);
      add_window("CLBlastSim2col", layer, x_, kStart, patches, kStart);
    }
    add_product(w_, patches, layer.filters, pixels, depth);
  }

  double time(double seconds) override {
    return time_runs(seconds, [&] {
      for (const auto& call : calls_) check(call(), "a routine");
      check(cl().Finish(session_.queue), "running the queue");
    });
  }

  Tensor result() override {
    check(cl().EnqueueReadBuffer(session_.queue, y_, CL_TRUE, 0, result_.bytes(), result_.address(), 0,
                                 nullptr, nullptr),
          "reading a buffer");
    return result_;
  }

 private:
  cl_mem buffer(size_t bytes, void* data) {
    cl_int status = CL_SUCCESS;
    buffers_.emplace_back(cl().CreateBuffer(session_.context, CL_MEM_COPY_HOST_PTR, bytes, data, &status));
    check(status, "allocating a buffer");
    return buffers_.back().get();
  }
  cl_mem zeros(size_t count) { return buffer(count * sizeof(float), std::vector<float>(count).data()); }

  // The arguments' types must be the routine's own. Each routine ends with a queue and an event.
  template <class... Args>
  void add(const char* name, Args... arguments) {
    const auto routine =
        reinterpret_cast<int (*)(Args..., const cl_command_queue*, cl_event*)>(dlsym(session_.library, name));
    if (routine == nullptr) throw std::runtime_error(std::string("it lacks ") + name);
    calls_.emplace_back([=, queue = &session_.queue] { return routine(arguments..., queue, nullptr); });
  }

  void add_product(cl_mem a, cl_mem b, size_t rows, size_t columns, size_t depth) {
    if (rows == 1) {
      add("CLBlastSgemv", kRowMajor, kTransposed, depth, columns, 1.0F, b, kStart, columns, a, kStart, kOne,
          0.0F, y_, kStart, kOne);
    } else {
      add("CLBlastSgemm", kRowMajor, kAsGiven, kAsGiven, rows, columns, depth, 1.0F, a, kStart, depth, b,
          kStart, columns, 0.0F, y_, kStart, columns);
    }
  }

  template <class... Rest>
  void add_window(const char* name, const Convolution& layer, Rest... rest) {
    const size_t channels = x_shape_[1], side = x_shape_[2], taps = layer.taps, stride = layer.stride;
    add(name, kCrossCorrelation, channels, side, side, taps, taps, taps / 2, taps / 2, stride, stride, kOne,
        kOne, rest...);
  }

  const Clblast::Session& session_;
  Tensor result_;
  Shape x_shape_;
  std::vector<Owned<cl_mem>> buffers_;
  cl_mem x_, w_, y_;
  std::vector<std::function<int()>> calls_;
};

// CLBlast links libOpenCL.so.1, whose calls must reach the device's driver. Any loader passes them on to an
// ICD driver. Another kind of driver exports the functions itself, and comes first once it is global.
void* open_clblast(const opencl::FoundDevice& device, const std::string& spare_loader) {
  void* driver = dlopen(device.library.c_str(), RTLD_NOW | RTLD_NOLOAD);
  if (driver != nullptr && dlsym(driver, "clEnqueueNDRangeKernel") != nullptr)
    dlopen(device.library.c_str(), RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
  if (dlopen("libOpenCL.so.1", RTLD_LAZY) == nullptr) dlopen(spare_loader.c_str(), RTLD_LAZY);
  void* library = dlopen("libclblast.so.1", RTLD_LAZY);
  if (library == nullptr) throw std::runtime_error(dlerror());
  return library;
}

}  // namespace

Clblast::Clblast(const std::string& device, const std::string& spare_loader) {
  const opencl::FoundDevice& found = opencl::find_device(device);
  Session session{.library = open_clblast(found, spare_loader)};
  cl_int status = CL_SUCCESS;
  session.context = cl().CreateContext(nullptr, 1, &found.id, nullptr, nullptr, &status);
  check(status, "creating a context");
  session.queue = cl().CreateCommandQueue(session.context, found.id, 0, &status);
  check(status, "creating a queue");
  session_ = std::make_shared<Session>(session);
}

std::vector<std::unique_ptr<Side>> Clblast::sides(const Net& net) const {
  std::vector<std::unique_ptr<Side>> made;
  const auto another = [&]() -> ClblastSide& {
    return static_cast<ClblastSide&>(*made.emplace_back(std::make_unique<ClblastSide>(*session_, net)));
  };
  if (net.is_one_product) another().plan_product();
  if (net.one_convolution) {
    another().plan_im2col(*net.one_convolution);
    another().plan_convgemm(*net.one_convolution);
  }
  return made;
}

}  // namespace gpu_check
