#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "marquet/marquet.h"

namespace {

using namespace std::string_view_literals;
using Floats = std::array<float, 3>;

// ONNX: n = Neg(x), y = Relu(n), on float32 of shape N; its metadata has k=v.
constexpr std::string_view kModel =
    "\010\010\072F\012\015\012\001x\022\001n\042\003Neg\072\000\012\016\012\001n\022\001y\042\004Relu"
    "\072\000\022\001gZ\020\012\001x\022\013\012\011\010\001\022\005\012\003\022\001Nb\020\012\001y\022"
    "\013\012\011\010\001\022\005\012\003\022\001NB\004\012\000\020\021r\006\012\001k\022\001v"sv;
constexpr int64_t kShape[] = {3};

bool last_error_has(const char* text) {
  return std::string(marquet_last_error()).find(text) != std::string::npos;
}

marquet_tensor describe(const char* name, float* data) {
  return {name, MARQUET_FLOAT32, 1, kShape, nullptr, data};
}

class CApi : public testing::Test {
 protected:
  void SetUp() override {
    ASSERT_EQ(marquet_model_load_bytes(kModel.data(), kModel.size(), nullptr, &model_), MARQUET_OK)
        << marquet_last_error();
    marquet_options_create(&options_);
    marquet_tensors_create(&inputs_);
    marquet_tensors_create(&buffers_);
    set(inputs_, describe("x", x_.data()));
    set(buffers_, describe("y", y_.data()));
  }
  void TearDown() override {
    for (marquet_tensors* list : {inputs_, buffers_, results_}) marquet_tensors_free(list);
    marquet_options_free(options_);
    marquet_model_free(model_);
  }

  static marquet_status set(marquet_tensors* list, const marquet_tensor& tensor) {
    return marquet_tensors_set(list, &tensor);
  }

  Floats result(size_t index, const char* name) const {
    marquet_tensor tensor{};
    EXPECT_EQ(marquet_tensors_get(results_, index, &tensor), MARQUET_OK);
    EXPECT_STREQ(tensor.name, name);
    const auto* values = static_cast<const float*>(tensor.data);
    return {values[0], values[1], values[2]};
  }

  Floats x_{1, -2, -3};
  Floats y_{};
  marquet_model* model_ = nullptr;
  marquet_options* options_ = nullptr;
  marquet_tensors* inputs_ = nullptr;
  marquet_tensors* buffers_ = nullptr;
  marquet_tensors* results_ = nullptr;
};

TEST_F(CApi, RunsOnBuffers) {
  const int descriptor = memfd_create("frames", 0);
  ASSERT_EQ(pwrite(descriptor, x_.data(), sizeof x_, sizeof x_), sizeof x_);
  const int64_t six = 6;
  const marquet_tensor both{nullptr, MARQUET_FLOAT32, 1, &six, nullptr, nullptr};
  const marquet_tensor one = describe(nullptr, nullptr);
  marquet_buffer* frames = nullptr;
  marquet_buffer* x = nullptr;
  marquet_buffer* y = nullptr;
  ASSERT_EQ(marquet_buffer_from_descriptor(&both, descriptor, 0, &frames), MARQUET_OK);
  close(descriptor);
  EXPECT_EQ(marquet_buffer_view(frames, &one, sizeof x_ + 4, &x), MARQUET_INVALID_INPUT);
  ASSERT_EQ(marquet_buffer_view(frames, &one, sizeof x_, &x), MARQUET_OK);
  EXPECT_STREQ(marquet_buffer_memory(x), "descriptor");
  EXPECT_EQ(marquet_model_allocate(model_, "y", -1, nullptr, &y), MARQUET_INVALID_INPUT);
  ASSERT_EQ(marquet_model_allocate(model_, "y", 1, kShape, &y), MARQUET_OK);
  marquet_tensor described{};
  ASSERT_EQ(marquet_buffer_get(y, &described), MARQUET_OK);
  EXPECT_EQ(described.shape[0], 3);
  marquet_tensors_set_buffer(inputs_, "x", x);
  marquet_tensors_set_buffer(buffers_, "y", y);
  marquet_buffer_free(frames);
  ASSERT_EQ(marquet_model_run_into(model_, inputs_, buffers_), MARQUET_OK);
  EXPECT_EQ(marquet_buffer_read(y, y_.data(), sizeof y_ - 1), MARQUET_INVALID_INPUT);
  ASSERT_EQ(marquet_buffer_read(y, y_.data(), sizeof y_), MARQUET_OK);
  EXPECT_EQ(y_, (Floats{0, 2, 3}));
  ASSERT_EQ(marquet_buffer_write(x, Floats{-5, 6, 7}.data(), sizeof x_), MARQUET_OK);
  for (marquet_buffer* buffer : {x, y}) marquet_buffer_free(buffer);
  ASSERT_EQ(marquet_model_run(model_, inputs_, nullptr, &results_), MARQUET_OK);
  EXPECT_EQ(result(0, "y"), (Floats{5, 0, 0}));
  const char* const names[] = {"z"};
  char* json = nullptr;
  EXPECT_EQ(marquet_model_explain_descriptors(model_, inputs_, names, 1, &json), MARQUET_INVALID_INPUT);
  EXPECT_TRUE(last_error_has("\"z\""));
}

TEST_F(CApi, DescribesTheModel) {
  marquet_tensor_info info{};
  ASSERT_EQ(marquet_model_input_count(model_), 1);
  ASSERT_EQ(marquet_model_output(model_, 0, &info), MARQUET_OK);
  EXPECT_STREQ(info.name, "y");
  EXPECT_STREQ(marquet_dtype_name(info.dtype), "float32");
  ASSERT_EQ(info.rank, 1);
  EXPECT_EQ(info.shape[0], -1);
  EXPECT_EQ(marquet_model_input(model_, 1, &info), MARQUET_INVALID_INPUT);
  EXPECT_STREQ(marquet_model_metadata(model_, "k"), "v");
  EXPECT_EQ(marquet_model_metadata(model_, "absent"), nullptr);
}

TEST_F(CApi, ResultsOutliveTheModel) {
  const char* const names[] = {"y", "n"};
  marquet_run_options options{};
  options.size = sizeof(options);
  options.outputs = names;
  options.output_count = 2;
  ASSERT_EQ(marquet_model_run(model_, inputs_, &options, &results_), MARQUET_OK);
  marquet_model_free(std::exchange(model_, nullptr));
  ASSERT_EQ(marquet_tensors_count(results_), 2);
  EXPECT_EQ(result(0, "y"), (Floats{0, 2, 3}));
  EXPECT_EQ(result(1, "n"), (Floats{-1, 2, 3}));
}

TEST_F(CApi, ASubmittedRunNeedsNothingButItsOutputMemory) {
  marquet_context* context = nullptr;
  ASSERT_EQ(marquet_model_context(model_, &context), MARQUET_OK);
  struct Calls {
    std::atomic<bool> may_go_on = false;
    std::vector<marquet_status> statuses;
  } calls;
  const marquet_done_callback note = [](void* user, const marquet_submission* run) {
    static_cast<Calls*>(user)->statuses.push_back(marquet_submission_get(run, nullptr));
  };
  marquet_run_options options{};
  options.size = sizeof(options);
  options.out = buffers_;
  options.user = &calls;
  options.cancelled = [](void* user) {
    while (!static_cast<Calls*>(user)->may_go_on) usleep(100);
    return 0;
  };
  marquet_submission* runs[3] = {};
  for (marquet_submission*& run : runs)
    ASSERT_EQ(marquet_context_submit(context, inputs_, &options, note, &calls, &run), MARQUET_OK);
  EXPECT_EQ(marquet_model_submit(model_, nullptr, nullptr, note, &calls, nullptr), MARQUET_INVALID_INPUT);
  options = {};
  x_ = {};
  marquet_context_free(context);
  marquet_model_free(std::exchange(model_, nullptr));
  marquet_tensors_free(std::exchange(inputs_, nullptr));
  EXPECT_FALSE(marquet_submission_wait(runs[0], 0.001) || marquet_submission_started(runs[1]));
  EXPECT_TRUE(marquet_submission_withdraw(runs[1]));
  marquet_submission_cancel(runs[2]);
  calls.may_go_on = true;
  EXPECT_TRUE(marquet_submission_wait(runs[2], -1));
  EXPECT_EQ(calls.statuses, (std::vector{MARQUET_OK, MARQUET_CANCELLED, MARQUET_CANCELLED}));
  ASSERT_EQ(marquet_submission_get(runs[0], &results_), MARQUET_OK);
  EXPECT_EQ(result(0, "y"), (Floats{0, 2, 3}));
  EXPECT_EQ(y_, (Floats{0, 2, 3}));
  for (marquet_submission* run : runs) marquet_submission_free(run);
}

TEST_F(CApi, ContextsUseTheCallersBuffersAsTheyAreAtEachRun) {
  marquet_context* context = nullptr;
  ASSERT_EQ(marquet_model_context(model_, &context), MARQUET_OK);
  x_[0] = -7;
  EXPECT_EQ(marquet_context_run_into(context, inputs_, buffers_), MARQUET_OK);
  EXPECT_EQ(y_, (Floats{7, 2, 3}));

  float spread[] = {-4, 0, -5, 0, -6};
  const int64_t strides[] = {2};
  ASSERT_EQ(set(inputs_, {"x", MARQUET_FLOAT32, 1, kShape, strides, spread}), MARQUET_OK);
  EXPECT_EQ(marquet_context_reset(context), MARQUET_OK);
  ASSERT_EQ(marquet_context_run(context, inputs_, nullptr, &results_), MARQUET_OK);
  EXPECT_EQ(result(0, "y"), (Floats{4, 5, 6}));
  marquet_context_free(context);
}

TEST_F(CApi, WritesIntoADescriptor) {
  const int descriptor = memfd_create("y", 0);
  ASSERT_EQ(ftruncate(descriptor, 128), 0);
  const marquet_tensor tensor = describe("y", nullptr);
  ASSERT_EQ(marquet_tensors_set_descriptor(buffers_, &tensor, descriptor, 64), MARQUET_OK);
  ASSERT_EQ(marquet_model_run_into(model_, inputs_, buffers_), MARQUET_OK);
  ASSERT_EQ(pread(descriptor, y_.data(), sizeof(y_), 64), sizeof(y_));
  EXPECT_EQ(y_, (Floats{0, 2, 3}));
  close(descriptor);
}

TEST_F(CApi, OptionsReachTheModel) {
  ASSERT_EQ(marquet_options_set(options_, "backends", "reference, cpu"), MARQUET_OK);
  marquet_model_free(std::exchange(model_, nullptr));
  ASSERT_EQ(marquet_model_load_bytes(kModel.data(), kModel.size(), options_, &model_), MARQUET_OK);
  char* json = nullptr;
  ASSERT_EQ(marquet_model_explain(model_, inputs_, &json), MARQUET_OK);
  EXPECT_NE(std::string(json).find("\"reference\""), std::string::npos);
  marquet_string_free(json);

  ASSERT_EQ(marquet_options_set(options_, "limits.nodes", "1"), MARQUET_OK);
  EXPECT_EQ(marquet_model_load_bytes(kModel.data(), kModel.size(), options_, &model_),
            MARQUET_LIMIT_EXCEEDED);
}

TEST_F(CApi, ListsBackends) {
  std::string names;
  const auto visit = [](void* user, const char* name, int available, const char*) {
    if (available != 0) static_cast<std::string*>(user)->append(name);
  };
  ASSERT_EQ(marquet_backends(nullptr, visit, &names), MARQUET_OK);
  EXPECT_NE(names.find("cpu"), std::string::npos);
}

TEST_F(CApi, FailuresHaveAStatusAndAMessage) {
  EXPECT_EQ(marquet_model_load("absent.onnx", nullptr, &model_), MARQUET_INVALID_MODEL);
  EXPECT_TRUE(last_error_has("absent.onnx"));
  EXPECT_EQ(marquet_model_run(model_, nullptr, nullptr, &results_), MARQUET_INVALID_INPUT);
  EXPECT_TRUE(last_error_has("\"inputs\" is NULL"));
  EXPECT_EQ(marquet_options_set(options_, "threads", "two"), MARQUET_INVALID_INPUT);
  EXPECT_TRUE(last_error_has("\"two\""));
  EXPECT_EQ(marquet_options_set(options_, "speed", "1"), MARQUET_INVALID_INPUT);
  EXPECT_EQ(set(inputs_, {"x", 257, 1, kShape, nullptr, x_.data()}), MARQUET_INVALID_INPUT);
  EXPECT_EQ(set(inputs_, {"x", MARQUET_FLOAT32, -1, kShape, nullptr, x_.data()}), MARQUET_INVALID_INPUT);

  marquet_run_options options{};
  options.cancelled = [](void*) { return 1; };
  EXPECT_EQ(marquet_model_run(model_, inputs_, &options, &results_), MARQUET_INVALID_INPUT);
  options.size = sizeof(options);
  EXPECT_EQ(marquet_model_run(model_, inputs_, &options, &results_), MARQUET_CANCELLED);
  EXPECT_EQ(results_, nullptr);
}

// ONNX: t = StringConcat(s, s), and z = ZipMap(DictVectorizer(m)), which takes keys a and b, and gives p and
// q.
constexpr std::string_view kTextModel =
    "\010\012:\352\001\012\031\012\001s\012\001s\022\001t\042\014StringConcat:\000\012@\012\001m\022"
    "\001v\042\016DictVectorizer*\034\012\021string_vocabularyJ\001aJ\001b\240\001\010:\012ai.onnx.ml"
    "\012:\012\001v\022\001z\042\006ZipMap*\036\012\023classlabels_stringsJ\001pJ\001q\240\001\010:\012"
    "ai.onnx.ml\022\001gZ\020\012\001s\022\013\012\011\010\010\022\005\012\003\022\001NZ\021\012\001m"
    "\022\014*\012\010\010\022\006\012\004\010\001\022\000b\020\012\001t\022\013\012\011\010\010\022"
    "\005\012\003\022\001Nb\025\012\001z\022\020\042\016\012\014*\012\010\010\022\006\012\004\010\001"
    "\022\000B\004\012\000\020\025B\016\012\012ai.onnx.ml\020\003"sv;

class CApiText : public CApi {
 protected:
  void load(marquet_options* options) {
    marquet_model_free(std::exchange(model_, nullptr));
    ASSERT_EQ(marquet_model_load_bytes(kTextModel.data(), kTextModel.size(), options, &model_), MARQUET_OK)
        << marquet_last_error();
  }

  static std::vector<std::string> strings_in(const marquet_tensor& tensor) {
    std::vector<std::string> texts;
    for (int64_t i = 0; i < tensor.shape[0]; ++i) {
      const marquet_string string = static_cast<const marquet_string*>(tensor.data)[i];
      EXPECT_EQ(string.data[string.size], 0);
      texts.emplace_back(string.data, string.size);
    }
    return texts;
  }
};

TEST_F(CApiText, StringsAndMapsGoInAndOut) {
  load(nullptr);
  marquet_tensors_free(std::exchange(inputs_, nullptr));
  marquet_tensors_create(&inputs_);
  std::string word("a\0c", 3);
  marquet_string words[] = {{word.data(), 3}, {"unread", 6}, {nullptr, 0}};
  const int64_t one[] = {1};
  const int64_t two[] = {2};
  ASSERT_EQ(set(inputs_, {"s", MARQUET_STRING, 1, two, two, words}), MARQUET_OK);
  word[0] = 'x';
  marquet_string key{"b", 1};
  marquet_tensor keys{nullptr, MARQUET_STRING, 1, one, nullptr, &key};
  marquet_tensor values{nullptr, MARQUET_FLOAT32, 1, one, nullptr, x_.data()};
  ASSERT_EQ(marquet_tensors_set_map(inputs_, "m", &keys, &values), MARQUET_OK);
  ASSERT_EQ(marquet_model_run(model_, inputs_, nullptr, &results_), MARQUET_OK) << marquet_last_error();

  marquet_tensor tensor{};
  ASSERT_EQ(marquet_tensors_get(results_, 0, &tensor), MARQUET_OK);
  EXPECT_EQ(strings_in(tensor), (std::vector<std::string>{std::string("a\0ca\0c", 6), ""}));
  ASSERT_EQ(marquet_tensors_get(results_, 1, &tensor), MARQUET_OK);
  EXPECT_STREQ(marquet_dtype_name(tensor.dtype), "map");
  ASSERT_EQ(marquet_tensors_get_map(results_, 1, &keys, &values), MARQUET_OK);
  EXPECT_EQ(strings_in(keys), (std::vector<std::string>{"p", "q"}));
  ASSERT_EQ(values.rank, 2);
  EXPECT_EQ(static_cast<const float*>(values.data)[0], 0);
  EXPECT_EQ(static_cast<const float*>(values.data)[1], x_[0]);

  EXPECT_EQ(marquet_tensors_get_map(results_, 0, &keys, &values), MARQUET_INVALID_INPUT);
  EXPECT_EQ(marquet_model_run_into(model_, inputs_, results_), MARQUET_INVALID_INPUT);
  EXPECT_TRUE(last_error_has("can't be written into"));
  words[0].data = nullptr;
  EXPECT_EQ(set(inputs_, {"s", MARQUET_STRING, 1, one, nullptr, words}), MARQUET_INVALID_INPUT);
  EXPECT_EQ(set(inputs_, {"m", MARQUET_MAP, 0, nullptr, nullptr, nullptr}), MARQUET_INVALID_INPUT);
}

TEST_F(CApiText, OptionsChangeShapesAndTheModelDescribesItsMaps) {
  for (const char* bad : {"s", "s=2x", "s=-2", "s=N"})
    EXPECT_EQ(marquet_options_set(options_, "shapes", bad), MARQUET_INVALID_INPUT) << bad;
  ASSERT_EQ(marquet_options_set(options_, "shapes", "s=?"), MARQUET_OK);
  ASSERT_EQ(marquet_options_set(options_, "shapes", "s=4"), MARQUET_OK);
  load(options_);
  marquet_tensor_info info{};
  ASSERT_EQ(marquet_model_input(model_, 0, &info), MARQUET_OK);
  EXPECT_EQ(info.dtype, MARQUET_STRING);
  EXPECT_EQ(info.shape[0], 4);
  marquet_dtype key = 0;
  marquet_dtype item = 0;
  ASSERT_EQ(marquet_model_input_items(model_, 1, &key, &item), MARQUET_OK);
  EXPECT_EQ(std::pair(key, item), (std::pair<marquet_dtype, marquet_dtype>(MARQUET_STRING, MARQUET_FLOAT32)));
  EXPECT_EQ(marquet_model_output_items(model_, 2, &key, &item), MARQUET_INVALID_INPUT);
}

}  // namespace
