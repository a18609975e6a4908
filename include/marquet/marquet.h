/* Marquet's C API. It mirrors marquet.hpp.
 *
 * A function that returns a status leaves its results alone unless that is MARQUET_OK. What a function makes
 * is the caller's to free, and freeing NULL does nothing. Models and contexts are thread-safe; options and
 * tensor lists may be read by several threads while none changes them. */
#ifndef MARQUET_MARQUET_H_
#define MARQUET_MARQUET_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

typedef enum marquet_status {
  MARQUET_OK = 0,
  MARQUET_INVALID_MODEL = 1, /* The file breaks its format's rules, or can't be read. */
  MARQUET_UNSUPPORTED = 2,   /* The model is valid, but can't be run as asked. */
  MARQUET_INVALID_INPUT = 3, /* A tensor, option or argument doesn't fit. */
  MARQUET_LIMIT_EXCEEDED = 4,
  MARQUET_CANCELLED = 5,
  MARQUET_BACKEND_ERROR = 6,
  MARQUET_OUT_OF_MEMORY = 7,
  MARQUET_ERROR = 8 /* Anything else. */
} marquet_status;

/* The message of this thread's latest failure, valid until its next. */
const char* marquet_last_error(void);
const char* marquet_version(void);
void marquet_string_free(char* string);

/* The numbers are ONNX's, and its other types may be given by number. Types narrower than a byte take one
 * byte per element. */
typedef int32_t marquet_dtype;
enum {
  MARQUET_FLOAT32 = 1,
  MARQUET_UINT8 = 2,
  MARQUET_INT8 = 3,
  MARQUET_UINT16 = 4,
  MARQUET_INT16 = 5,
  MARQUET_INT32 = 6,
  MARQUET_INT64 = 7,
  MARQUET_STRING = 8, /* Each element is a marquet_string. */
  MARQUET_BOOL = 9,
  MARQUET_FLOAT16 = 10,
  MARQUET_FLOAT64 = 11,
  MARQUET_UINT32 = 12,
  MARQUET_UINT64 = 13,
  MARQUET_BFLOAT16 = 16,
  MARQUET_MAP = 254 /* Not ONNX's number. See marquet_tensors_set_map. */
};

/* Any bytes, which ONNX's operators take as UTF-8. In one that the library gives, a zero byte follows them.
 */
typedef struct marquet_string {
  const char* data;
  size_t size;
} marquet_string;

const char* marquet_dtype_name(marquet_dtype dtype);
/* Bytes per element; 0 for a number that is no type. */
int64_t marquet_dtype_size(marquet_dtype dtype);

/* Options. Wherever they are taken, NULL stands for the defaults. */

typedef struct marquet_options marquet_options;

marquet_status marquet_options_create(marquet_options** options);
void marquet_options_free(marquet_options* options);
/* key            value
 * "backends"     names with commas between, best first
 * "threads"      a count, or 0 for what the process may use
 * "precision"    "f32", "bf16" or "f16"
 * "placement"    "preference" or "measured"
 * "pin"          "NODE=BACKEND", where NODE may be a glob; each call adds one
 * "plugins"      a file or folder; each call adds one
 * "zero_copy"    "prefer" or "require"
 * "signature"    of a TFLite model
 * "member"       the model to take from a zip bundle
 * "shapes"       "INPUT=?x224x224x3" replaces the file's shape, where ? or -1 is an open size, and nothing
 *                after the = is a scalar; each call sets one
 * "carry"        "OUTPUT=INPUT" makes state of the pair, or of all that match with a * in each;
 *                each call adds one
 * "cache"        the folder where backends keep what they compile, or "" to keep nothing
 * "map_weights"  "1" leaves weights in the mapped file, which must then not be written to; or "0"
 * "timeout"      seconds after which loading ends with MARQUET_CANCELLED, or 0 for no limit
 * "limits.NAME"  a count, for a member of marquet::Limits
 * "BACKEND.KEY"  a backend's own option, such as "opencl.device" */
marquet_status marquet_options_set(marquet_options* options, const char* key, const char* value);

/* Lists of named tensors: a run's inputs, and its outputs. */

typedef struct marquet_tensor {
  const char* name;
  marquet_dtype dtype; /* 0 for an optional with no value. */
  int32_t rank;
  const int64_t* shape;
  const int64_t* strides; /* In elements. NULL is row-major. */
  void* data;
} marquet_tensor;

typedef struct marquet_tensors marquet_tensors;

marquet_status marquet_tensors_create(marquet_tensors** tensors);
void marquet_tensors_free(marquet_tensors* tensors);
/* Adds a tensor, or replaces the one of that name. The description is copied. The data stays the caller's,
 * and is used in place by each run that is given the list; an input's is never written. Strings are copied
 * instead, so set them again to change them. They can't be written into: take them from a run's results. */
marquet_status marquet_tensors_set(marquet_tensors* tensors, const marquet_tensor* tensor);
/* Likewise for a row-major tensor that starts `offset` bytes into a dma-buf, memfd or file. Its `data` and
 * `strides` must be NULL. The descriptor is duplicated, and mapped if it can be. Each backend imports it once
 * for as long as the list holds it. */
marquet_status marquet_tensors_set_descriptor(marquet_tensors* tensors, const marquet_tensor* tensor,
                                              int descriptor, int64_t offset);
/* Likewise for a map, which is copied. `keys` is a vector of strings or int64, and `values` has one for each.
 * Their names are ignored. */
marquet_status marquet_tensors_set_map(marquet_tensors* tensors, const char* name, const marquet_tensor* keys,
                                       const marquet_tensor* values);
size_t marquet_tensors_count(const marquet_tensors* tensors);
/* The description's pointers are valid until the list changes or is freed. */
marquet_status marquet_tensors_get(const marquet_tensors* tensors, size_t index, marquet_tensor* tensor);
/* Likewise for the parts of a MARQUET_MAP, which itself has no shape or data. With a matrix of `values`, it
 * is a list of maps that have the same keys, one for each row, as ZipMap gives. */
marquet_status marquet_tensors_get_map(const marquet_tensors* tensors, size_t index, marquet_tensor* keys,
                                       marquet_tensor* values);

/* Models. */

typedef struct marquet_model marquet_model;

/* An ONNX, TFLite or Arm NN model, told by content. Without "map_weights", the model no longer depends on its
 * files or the bytes once this returns. */
marquet_status marquet_model_load(const char* path, const marquet_options* options, marquet_model** model);
marquet_status marquet_model_load_bytes(const void* bytes, size_t size, const marquet_options* options,
                                        marquet_model** model);
/* Another signature of the same TFLite file, on the same weights and variables. Either may be freed first. */
marquet_status marquet_model_signature(const marquet_model* model, const char* name, marquet_model** other);
void marquet_model_free(marquet_model* model);

/* Its pointers are valid while the model lives. */
typedef struct marquet_tensor_info {
  const char* name;
  marquet_dtype dtype;
  int32_t rank;         /* -1 when it is open. */
  const int64_t* shape; /* -1 for a size that is open. */
  /* A stored integer q stands for (q - zero_point) * scale. There are none, one, or one per index along
   * `quantized_axis`. */
  size_t scale_count;
  const float* scales;
  const int32_t* zero_points;
  int64_t quantized_axis;
} marquet_tensor_info;

size_t marquet_model_input_count(const marquet_model* model);
size_t marquet_model_output_count(const marquet_model* model);
marquet_status marquet_model_input(const marquet_model* model, size_t index, marquet_tensor_info* info);
marquet_status marquet_model_output(const marquet_model* model, size_t index, marquet_tensor_info* info);
/* The types of a map's keys and of its values or a sequence's tensors. Each is 0 unless the model tells. */
marquet_status marquet_model_input_items(const marquet_model* model, size_t index, marquet_dtype* key_dtype,
                                         marquet_dtype* item_dtype);
marquet_status marquet_model_output_items(const marquet_model* model, size_t index, marquet_dtype* key_dtype,
                                          marquet_dtype* item_dtype);
/* The names of the classes that an output scores or numbers, if the model's file has them. A name is valid
 * while the model lives, and is NULL past the last. */
size_t marquet_model_label_count(const marquet_model* model, size_t output);
const char* marquet_model_label(const marquet_model* model, size_t output, size_t index);
/* A value of the file's own metadata, valid while the model lives, or NULL. marquet_inspect lists the keys.
 */
const char* marquet_model_metadata(const marquet_model* model, const char* key);

/* Start from {sizeof(marquet_run_options)}: later releases add members at the end. */
typedef struct marquet_run_options {
  size_t size;
  /* The tensors wanted, intermediate ones too. With none, the model's outputs. */
  const char* const* outputs;
  size_t output_count;
  const marquet_tensors* out; /* The caller's buffers for some of them, or NULL. */
  /* While it waits or plans, and between steps, a run ends with MARQUET_CANCELLED if `timeout` seconds have
   * passed (0 is no limit) or `cancelled` (which may be NULL) returns other than 0. */
  double timeout;
  int (*cancelled)(void* user);
  void* user;
} marquet_run_options;

/* Makes a list that owns the results, in the order asked for. `options` may be NULL. */
marquet_status marquet_model_run(const marquet_model* model, const marquet_tensors* inputs,
                                 const marquet_run_options* options, marquet_tensors** outputs);
/* Writes every output into the caller's buffers. A warm run of a static model allocates nothing. */
marquet_status marquet_model_run_into(const marquet_model* model, const marquet_tensors* inputs,
                                      const marquet_tensors* outputs);
/* Returns the model's own state to its start. */
marquet_status marquet_model_reset(const marquet_model* model);

/* The JSON report for the shapes of `inputs`, which may be NULL. Free it with marquet_string_free. */
marquet_status marquet_model_explain(const marquet_model* model, const marquet_tensors* inputs, char** json);
/* The same, for runs in which the `count` inputs and outputs of these names lie in descriptors. So do any of
 * `inputs` that lie in one, in both calls. */
marquet_status marquet_model_explain_descriptors(const marquet_model* model, const marquet_tensors* inputs,
                                                 const char* const* names, size_t count, char** json);
/* JSON that describes a model file, also one that can't run. Free it with marquet_string_free. */
marquet_status marquet_inspect(const char* path, const marquet_options* options, char** json);
/* Calls `visit` for each built-in backend and plugin file. `reason` says why one is not available. */
marquet_status marquet_backends(const marquet_options* options,
                                void (*visit)(void* user, const char* name, int available,
                                              const char* reason),
                                void* user);

/* Buffers: tensors that serve many runs, as inputs or outputs of any model, and which the CPU may not be able
 * to address. Their memory lasts until the last buffer or list that has it is freed, also after the model is.
 */

typedef struct marquet_buffer marquet_buffer;

/* An uninitialised buffer for an input or output, in the memory and layout that its backend wants. A `rank`
 * of -1 stands for the model's own shape. */
marquet_status marquet_model_allocate(const marquet_model* model, const char* name, int32_t rank,
                                      const int64_t* shape, marquet_buffer** buffer);
/* A buffer for what marquet_tensors_set_descriptor takes. The tensor's name is ignored. */
marquet_status marquet_buffer_from_descriptor(const marquet_tensor* tensor, int descriptor, int64_t offset,
                                              marquet_buffer** buffer);
/* A tensor within a buffer's memory that starts `offset` bytes on, such as one frame of many. Its name is
 * ignored, and its `data` must be NULL. */
marquet_status marquet_buffer_view(const marquet_buffer* buffer, const marquet_tensor* tensor, int64_t offset,
                                   marquet_buffer** view);
void marquet_buffer_free(marquet_buffer* buffer);
/* The description has no name, and no `data` unless the CPU can address it. Its pointers, like the next
 * function's result, are valid while the buffer lives. */
marquet_status marquet_buffer_get(const marquet_buffer* buffer, marquet_tensor* tensor);
/* "host", "descriptor", or the id of a backend's memory kind. */
const char* marquet_buffer_memory(const marquet_buffer* buffer);
/* These copy all elements, from or to row-major memory of exactly that many bytes. */
marquet_status marquet_buffer_read(const marquet_buffer* buffer, void* data, size_t bytes);
marquet_status marquet_buffer_write(const marquet_buffer* buffer, const void* data, size_t bytes);
/* As marquet_tensors_set. */
marquet_status marquet_tensors_set_buffer(marquet_tensors* tensors, const char* name,
                                          const marquet_buffer* buffer);

/* Contexts: each is one stream of runs with its own state, and keeps its model alive. */

typedef struct marquet_context marquet_context;

marquet_status marquet_model_context(const marquet_model* model, marquet_context** context);
void marquet_context_free(marquet_context* context);
marquet_status marquet_context_run(marquet_context* context, const marquet_tensors* inputs,
                                   const marquet_run_options* options, marquet_tensors** outputs);
marquet_status marquet_context_run_into(marquet_context* context, const marquet_tensors* inputs,
                                        const marquet_tensors* outputs);
marquet_status marquet_context_reset(marquet_context* context);

/* Submissions: each is a run that goes on in the background, and keeps its model alive. They are thread-safe.
 *
 * The runs of a model or a context end in the order of the calls, and those of any that share memory take
 * effect in that order. A run is done once its callback has returned; inside a callback, no callback is
 * waited for. */

typedef struct marquet_submission marquet_submission;

/* Called once, on a thread of the library's, when the run has ended in any way. `submission` lasts until it
 * returns. */
typedef void (*marquet_done_callback)(void* user, const marquet_submission* submission);

/* Queues a run and returns at once; the run's own errors come from marquet_submission_get. `options`,
 * `on_done` and `submission` may be NULL. The timeout counts from this call, and `cancelled` is called on
 * another thread.
 *
 * The lists, the options and inputs in plain memory are copied, so you may refill or free them. These are
 * used in place, and are the run's until it is done: buffers, descriptors, the memory of `out`, an input that
 * overlaps the `out` of this or an unfinished run, and all inputs if "zero_copy" is "require". */
marquet_status marquet_model_submit(const marquet_model* model, const marquet_tensors* inputs,
                                    const marquet_run_options* options, marquet_done_callback on_done,
                                    void* user, marquet_submission** submission);
marquet_status marquet_context_submit(marquet_context* context, const marquet_tensors* inputs,
                                      const marquet_run_options* options, marquet_done_callback on_done,
                                      void* user, marquet_submission** submission);
/* The run goes on. */
void marquet_submission_free(marquet_submission* submission);
int marquet_submission_started(const marquet_submission* submission);
/* Returns whether the run is done, after waiting for at most `seconds`: 0 polls, and -1 is no limit. */
int marquet_submission_wait(const marquet_submission* submission, double seconds);
/* Waits, and then does what marquet_model_run would have. `outputs` may be NULL. */
marquet_status marquet_submission_get(const marquet_submission* submission, marquet_tensors** outputs);
/* If the run has not started, it never will, and it ends with MARQUET_CANCELLED. Returns whether that is so.
 */
int marquet_submission_withdraw(const marquet_submission* submission);
/* Withdraws the run, or else interrupts it as a timeout does. It may still succeed, and it uses its buffers
 * until it is done. */
void marquet_submission_cancel(const marquet_submission* submission);

/* Decoders: each is one conversation with a language model, and keeps its model alive. It holds all prompts
 * and all tokens that were generated, so a call that fails adds nothing else. One thread at a time may use
 * it, while others use other decoders. */

typedef struct marquet_decoder marquet_decoder;

/* Start from {sizeof(marquet_decoder_options)}: later releases add members at the end. */
typedef struct marquet_decoder_options {
  size_t size;
  int64_t max_length; /* The most tokens that it may hold, or 0. The model's own limit applies as well. */
  /* The inputs that stay the same at each step, such as an encoder's result, or NULL. They are copied. */
  const marquet_tensors* inputs;
  /* As in marquet_run_options, for as long as the decoder lives. */
  int (*cancelled)(void* user);
  void* user;
} marquet_decoder_options;

/* Start from {sizeof(marquet_generate_options)}, likewise. */
typedef struct marquet_generate_options {
  size_t size;
  /* With 0 it goes on until a stop token, or fails with MARQUET_LIMIT_EXCEEDED when the conversation is full.
   */
  int64_t max_tokens;
  double temperature; /* 0 always picks the likeliest token. */
  int64_t top_k;      /* Picks among this many of the likeliest, or among all for 0, */
  double top_p;       /* and of those among the fewest that have this share of their probability. 0 is 1. */
  /* The same seed and logits give the same tokens on every platform. NULL is a random one. */
  const uint64_t* seed;
  /* Tokens that end it. They are neither passed on nor added to the conversation. */
  const int64_t* stop;
  size_t stop_count;
} marquet_generate_options;

/* `options` may be NULL. */
marquet_status marquet_model_decoder(const marquet_model* model, const marquet_decoder_options* options,
                                     marquet_decoder** decoder);
void marquet_decoder_free(marquet_decoder* decoder);
/* Adds tokens, and gives the logits that follow the last, which are valid until the decoder is next fed or is
 * freed. `logits` and `logit_count` may be NULL. */
marquet_status marquet_decoder_feed(marquet_decoder* decoder, const int64_t* tokens, size_t count,
                                    const float** logits, size_t* logit_count);
/* Adds a prompt, and then each token that follows it. `on_token` gets that at once, and ends the generation
 * by returning 0. `options` may be NULL. */
marquet_status marquet_decoder_generate(marquet_decoder* decoder, const int64_t* prompt, size_t count,
                                        const marquet_generate_options* options,
                                        int (*on_token)(void* user, int64_t token), void* user);
int64_t marquet_decoder_length(const marquet_decoder* decoder);
/* The caller's or the model's own, whichever is less. 0 if neither has one. */
int64_t marquet_decoder_max_length(const marquet_decoder* decoder);
/* Keeps only the first `length` tokens. */
marquet_status marquet_decoder_rewind(marquet_decoder* decoder, int64_t length);
marquet_status marquet_decoder_reset(marquet_decoder* decoder);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
