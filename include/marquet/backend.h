/* The interface between Marquet (the host) and a backend in a shared library (a plugin).
 *
 * This header stands alone, in C99 or C++. A plugin exports marquet_plugin_entry() and links nothing of
 * Marquet's: the host's services arrive in a table. docs/writing-a-backend.md is the guide.
 *
 * Growth. A struct that starts with `size` may gain members at its end, and nothing else ever changes under
 * one MARQUET_PLUGIN_ABI. Whoever fills such a struct zeroes it and sets `size` to its sizeof; a member that
 * is zero, or beyond `size`, is absent. Before using a member of the host's that is marked as added in a
 * later release, test for it with MARQUET_HAS. Enumerations may gain values: refuse those that you don't
 * know.
 *
 * Ownership. Whatever a function is given, it may use until it returns, unless a comment says otherwise. So
 * the host copies the structs and strings that it gets, and a kernel copies what it needs of a node.
 *
 * Errors. A function that can fail returns NULL on success, and otherwise an error from marquet_host.error,
 * which passes to the host. No exception or longjmp may leave a plugin's function, and none leaves the
 * host's.
 *
 * Threads. Any function may be called from any thread, and at the same time as others, except that a backend
 * lowers one partition at a time and a queue serves one run at a time.
 */
#ifndef MARQUET_BACKEND_H_
#define MARQUET_BACKEND_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MARQUET_PLUGIN_ABI 1
#define MARQUET_MAX_RANK 16

/* Whether the struct at `pointer` is new enough to have this member. */
#define MARQUET_HAS(pointer, member) \
  ((size_t)((const char*)&(pointer)->member - (const char*)(pointer)) < (pointer)->size)

typedef struct marquet_error marquet_error;
typedef struct marquet_lowering marquet_lowering;
typedef struct marquet_inference marquet_inference;
typedef struct marquet_cache marquet_cache;

/* Which exception the caller gets. */
enum {
  MARQUET_FAULT_BACKEND = 0,       /* The backend or its device failed. */
  MARQUET_FAULT_INVALID_MODEL = 1, /* The node breaks its operator's rules. */
  MARQUET_FAULT_UNSUPPORTED = 2,   /* It is valid, but this backend can't do it. */
  MARQUET_FAULT_INVALID_INPUT = 3, /* An option, or data such as an index, is wrong. */
  MARQUET_FAULT_LIMIT = 4,         /* Memory or another resource ran out. */
  /* A bit to add to one of those, from a kernel, a queue or a memory kind: the trouble is the device's alone.
   * If the model lists another backend and pins nothing to this one, the host gives up on this one for good,
   * and does the work again on the others. */
  MARQUET_FAULT_TRY_OTHERS = 256
};

/* ---- The graph, as the host describes it ---- */

/* The numbers are ONNX's, and its other types may occur. One narrower than a byte takes a byte. */
enum {
  MARQUET_ELEMENT_FLOAT32 = 1,
  MARQUET_ELEMENT_UINT8 = 2,
  MARQUET_ELEMENT_INT8 = 3,
  MARQUET_ELEMENT_UINT16 = 4,
  MARQUET_ELEMENT_INT16 = 5,
  MARQUET_ELEMENT_INT32 = 6,
  MARQUET_ELEMENT_INT64 = 7,
  MARQUET_ELEMENT_BOOL = 9,
  MARQUET_ELEMENT_FLOAT16 = 10,
  MARQUET_ELEMENT_FLOAT64 = 11,
  MARQUET_ELEMENT_UINT32 = 12,
  MARQUET_ELEMENT_UINT64 = 13,
  MARQUET_ELEMENT_BFLOAT16 = 16,
  MARQUET_ELEMENT_UINT4 = 21,
  MARQUET_ELEMENT_INT4 = 22
};

/* How a real result becomes an integer: to nearest with ties to even, or by TFLite's fixed-point multipliers.
 */
enum { MARQUET_ROUNDING_ONNX = 0, MARQUET_ROUNDING_TFLITE = 1 };

/* A stored integer q stands for (q - zero_point) * scale. */
typedef struct marquet_quantization {
  size_t size;
  /* Of scales and of zero points: 1, or one per index along `axis`. With a `block_size`, they are row-major
   * tensors of the value's shape, in which one entry serves that many neighbours along `axis`. */
  int64_t count;
  const float* scales;
  const int32_t* zero_points;
  int64_t block_size;
  int32_t axis;
  int32_t rounding;
} marquet_quantization;

/* A tensor of the graph. Within one call, equal values have equal addresses. */
typedef struct marquet_value {
  size_t size;
  const char* name; /* May be empty. */
  int32_t dtype;    /* A MARQUET_ELEMENT: how it is stored. */
  int32_t element_bytes;
  /* Until lowering, the rank and any size may be -1, for not yet known. */
  int64_t rank;
  const int64_t* shape;
  const void* constant; /* NULL, or the row-major elements. They may be misaligned: use memcpy. */
  const marquet_quantization* quantization; /* NULL if the elements stand for themselves. */
  /* Added in a later release. The bits that each element of `constant` takes: those of `element_bytes`,
   * unless the backend has MARQUET_BACKEND_READS_PACKED. */
  int64_t constant_bits;
} marquet_value;

enum {
  MARQUET_ATTRIBUTE_INTEGER = 0,
  MARQUET_ATTRIBUTE_REAL = 1,
  MARQUET_ATTRIBUTE_TEXT = 2,
  MARQUET_ATTRIBUTE_INTEGERS = 3,
  MARQUET_ATTRIBUTE_REALS = 4
};

typedef struct marquet_attribute {
  size_t size;
  const char* name;
  int64_t kind;
  int64_t count; /* Of numbers, or of the text's bytes without its final NUL. */
  /* The one that suits the kind holds the value. */
  const int64_t* integers;
  const double* reals;
  const char* text;
} marquet_attribute;

enum {
  /* It only rearranges elements (Reshape, Transpose, Slice, Split, Concat...): see marquet_host.window. */
  MARQUET_NODE_WINDOW = 1
};

/* docs/operators.md lists the operators. An attribute that is absent has its default. */
typedef struct marquet_node {
  size_t size;
  const char* op;
  int32_t version; /* Of the operator, from 1. It rises when a kernel must do something new. */
  uint32_t flags;
  const char* name;
  int64_t input_count;
  const marquet_value* const* inputs; /* NULL for an optional one that is left out. */
  int64_t output_count;
  const marquet_value* const* outputs;
  int64_t attribute_count;
  const marquet_attribute* const* attributes;
} marquet_node;

/* A convolution or pool, with defaults, auto_pad and ceil_mode resolved. Output o reads input
 * o * stride - pad_before + tap * dilation. In ConvTranspose the two change places, and pads may be negative.
 */
typedef struct marquet_spatial {
  size_t size;
  int64_t batch;
  int64_t channels; /* Of the input, in all groups. */
  int64_t filters;  /* The output's channels. */
  int64_t groups;
  int32_t channels_last; /* Whether the input's and output's shapes are N, spatial axes, C. */
  int32_t rank;          /* The spatial axes, for each of which the arrays have an entry. */
  int64_t input[MARQUET_MAX_RANK];
  int64_t output[MARQUET_MAX_RANK];
  int64_t kernel[MARQUET_MAX_RANK];
  int64_t stride[MARQUET_MAX_RANK];
  int64_t dilation[MARQUET_MAX_RANK];
  int64_t pad_before[MARQUET_MAX_RANK];
  int64_t
      pad_after[MARQUET_MAX_RANK]; /* As asked for: with ceil_mode, the last window may reach beyond it. */
} marquet_spatial;

/* One axis of a Resize, in any mode: each output index is a weighted sum of `taps` input indices. */
typedef struct marquet_resize_filter {
  size_t size;
  int64_t taps;
  const int64_t* indices; /* `taps` for each output index, all inside the input. */
  const float* weights;
  int32_t identity;     /* Whether the axis is left alone. */
  int32_t extrapolates; /* Whether some outputs, whose weights are all 0, take `extrapolation_value`. */
} marquet_resize_filter;

/* What a Pad adds on each axis of its input. A negative count removes elements, before any are added. */
typedef struct marquet_pads {
  size_t size;
  int64_t before[MARQUET_MAX_RANK];
  int64_t after[MARQUET_MAX_RANK];
} marquet_pads;

/* ---- Fused groups (added in a later release) ---- */

enum {
  MARQUET_ACTIVATION_NONE = 0,
  MARQUET_ACTIVATION_CLAMP = 1,      /* min(max(x, alpha), beta). Relu has the bounds 0 and infinity. */
  MARQUET_ACTIVATION_LEAKY_RELU = 2, /* x < 0 ? alpha * x : x */
  MARQUET_ACTIVATION_SIGMOID = 3,
  MARQUET_ACTIVATION_TANH = 4,
  MARQUET_ACTIVATION_SILU = 5,         /* x * sigmoid(x) */
  MARQUET_ACTIVATION_HARD_SIGMOID = 6, /* alpha * x + beta, clamped to [0, 1] */
  MARQUET_ACTIVATION_HARD_SWISH = 7,   /* x times the above */
  MARQUET_ACTIVATION_GELU = 8,
  MARQUET_ACTIVATION_GELU_TANH = 9
};

/* What a part of a prologue or an epilogue does to x, the value so far. Each kind comes at most once, and in
 * this order. "By channel" is one element for each index of the group's `axis`, or one for all. */
enum {
  MARQUET_FUSED_CAST = 0, /* The integer sums as float32. */
  /* These take and give float32. */
  MARQUET_FUSED_SCALE = 1,    /* x * operand, or x * (operand * factor). By channel. */
  MARQUET_FUSED_BIAS = 2,     /* x + operand, a constant by channel. */
  MARQUET_FUSED_RESIDUAL = 3, /* x + operand, which may be broadcast. */
  /* If there is an operand, it is a constant by channel in place of LEAKY_RELU's alpha. */
  MARQUET_FUSED_ACTIVATION = 4,
  MARQUET_FUSED_LATE_RESIDUAL = 5, /* x + operand, of one shape. */
  /* These take and give integers with one scale. */
  MARQUET_FUSED_CLAMP = 6, /* The stored integers, to [low, high]. */
  /* x + operand, of one shape and one 8-bit type. They and the output each have their own quantisation. */
  MARQUET_FUSED_SUM = 7,
  MARQUET_FUSED_SUM_CLAMP = 8, /* As CLAMP. */
  MARQUET_FUSED_LOOKUP = 9     /* table[the stored byte, unsigned]. */
};

/* It keeps the shape of x. The members that its kind doesn't name are zero. */
typedef struct marquet_fused_op {
  size_t size;
  int32_t kind;
  int32_t activation;
  const marquet_value* input; /* x */
  const marquet_value* output;
  const marquet_value* operand;
  const marquet_value* factor; /* A constant. With it, the operand has one element. */
  float alpha;
  float beta;
  int32_t low;
  int32_t high;
  const uint8_t* table;
} marquet_fused_op;

enum {
  MARQUET_SCORE_SCALE = 0, /* By `number`. */
  MARQUET_SCORE_ADD = 1,   /* Of the mask. */
  MARQUET_SCORE_TANH = 2,
  MARQUET_SCORE_KEEP_WHERE = 3, /* The scores where the mask is false become `number`. */
  MARQUET_SCORE_FILL_WHERE = 4  /* Those where it is true do. */
};

/* Something that is done to attention's scores before the softmax. */
typedef struct marquet_score_op {
  size_t size;
  int32_t kind;
  float number;
  const marquet_value* mask; /* It broadcasts to the scores, and has an element for each key. */
} marquet_score_op;

/* softmax(score_ops(query * key)) * value, in float32. The products broadcast as MatMul does, and the scores
 * have the output's batch axes. */
typedef struct marquet_attention {
  size_t size;
  /* Their last two axes are queries by depth, depth by keys and keys by width, or the reverse if transposed.
   */
  const marquet_value* query;
  const marquet_value* key;
  const marquet_value* value;
  int32_t transpose_query;
  int32_t transpose_key;
  int32_t transpose_value;
  int32_t zeroes_nan; /* Whether the softmax gives 0 where it would give NaN. */
  int64_t score_op_count;
  const marquet_score_op* const* score_ops;
  /* Added in a later release. 0 unless the backend has MARQUET_BACKEND_READS_CACHES, and the group has taken
   * in nodes that would copy a cache. `key` and `value` are then the caches. They may be float16, and have
   * batch axes of their own: in row-major order, each of their matrices stands for this many neighbours of
   * the factor that the product would have read. The main node may then be an Attention or JoinedAttention,
   * which says the rest itself. */
  int64_t repeats;
} marquet_attention;

enum {
  /* A Conv, ConvTranspose, MatMul, ConvInteger or MatMulInteger, with a prologue or an epilogue. The node's
   * own bias stays its input. Only a float32 Conv of one tap and one group has a prologue, and it pads
   * afterwards: a SCALE, then perhaps a BIAS and an ACTIVATION that clamps. That scale may also be a computed
   * gate, with an element for each channel of each image. */
  MARQUET_GROUP_PRODUCT = 0,
  /* A float32 LayerNormalization or RMSNormalization, with the Add before it, or with a SCALE and a BIAS in
   * place of inputs that it lacks. Those are constants with an element for each of a row's, or one for all.
   */
  MARQUET_GROUP_NORMALIZATION = 1,
  /* A pool, a reduction, a group or instance normalisation or a quantised elementwise node, with an
   * ACTIVATION or a CLAMP. */
  MARQUET_GROUP_EPILOGUE = 2,
  /* The two MatMul nodes around a Softmax that exporters write, with their scales and masks. */
  MARQUET_GROUP_ATTENTION = 3,
  /* Elementwise nodes without quantisation, whose results have one shape, in an order in which they can run.
   * The values that pass between them are float32 or bool. */
  MARQUET_GROUP_ELEMENTWISE = 4,
  /* Elementwise nodes whose 8-bit output is table[the stored byte of the input, unsigned]. */
  MARQUET_GROUP_LOOKUP = 5,
  /* A Concat of two inputs along `axis`, a Reshape, a Transpose that swaps that axis with the next, and a
   * Reshape, in this order. It is a channel shuffle if the sizes fit, which is for lower() to check. */
  MARQUET_GROUP_SHUFFLE = 6
};

/* Nodes of one partition that one step can do. Of their results, only `output` and `sum` are needed
 * elsewhere. */
typedef struct marquet_group {
  size_t size;
  int32_t kind;
  /* For a product, the output's axis of filters or columns, or one past its last if it has none. */
  int32_t axis;
  int64_t node_count;
  const marquet_node* const* nodes; /* As a step lists them, the main one first. */
  /* The main node's first input; or what the prologue, the attention or the lookup starts from. */
  const marquet_value* input;
  const marquet_value* output;
  int64_t prologue_count;
  const marquet_fused_op* const* prologue;
  int64_t epilogue_count;
  const marquet_fused_op* const* epilogue;
  /* The others are NULL for the kinds that lack them. */
  const marquet_node* addition; /* Of two tensors of one shape, which makes a normalisation's input. */
  const marquet_value* sum;     /* Its result, if the step must write that too. */
  const marquet_attention* attention;
  const uint8_t* table;
} marquet_group;

/* ---- Memory ---- */

/* A place in a buffer. In addressable memory, it is the pointer (char*)buffer + offset. Never grows. */
typedef struct marquet_address {
  void* buffer;
  int64_t offset; /* In bytes. */
} marquet_address;

/* Forms in which memory passes between kinds without a copy. Plugins may agree on bits from 1 << 16 up. */
enum { MARQUET_SOURCE_HOST_POINTER = 1, MARQUET_SOURCE_DESCRIPTOR = 2 /* A dma-buf, memfd or file. */ };

typedef struct marquet_shared_memory {
  size_t size;
  uint32_t source; /* One bit. */
  int32_t descriptor;
  int64_t offset; /* Into the descriptor. */
  void* pointer;
  int64_t bytes;
  /* Added in a later release. For import_buffer(): it is a caller's input, which is complete already. Nothing
   * writes it while the buffer lives, and its pages may be read-only. */
  int64_t read_only;
} marquet_shared_memory;

enum {
  MARQUET_MEMORY_ADDRESSABLE = 1, /* Buffers are host pointers. */
  MARQUET_MEMORY_VIEWS = 2,       /* A tensor may lie inside another. */
  MARQUET_MEMORY_IN_PLACE = 4,    /* A step's output may take over its input's bytes. */
  /* It shares memory with callers, but never with other backends. */
  MARQUET_MEMORY_IMPORT_BARRED_AT_BOUNDARY = 8
};

/* A sort of memory and its manager. The host allocates a few large buffers and lays tensors out in them.
 * Each call is complete when it returns, and comes only when no queued work touches the bytes that it names.
 * A model's kinds with equal ids are the same kind, and the id "host", which needs no other member, is plain
 * memory. */
typedef struct marquet_memory_kind {
  size_t size;
  const char* id;
  void* self;
  uint64_t flags;
  /* Powers of two, in bytes: of buffers, of imported memory and of tensors that are not views (64 if absent);
   * and of views, beyond their element size. */
  int64_t alignment;
  int64_t view_alignment;

  /* Required. `*buffer` must not be NULL. release() also ends a buffer from import_buffer(). */
  marquet_error* (*allocate)(void* self, int64_t bytes, void** buffer);
  void (*release)(void* self, void* buffer);

  /* Bytes that a step for this node may read past its inputs and overwrite past its outputs. */
  int64_t (*padding)(void* self, const marquet_node* node);

  /* The host reaches memory that is not addressable through either pair. Mapping to write must keep the
   * bytes that are not written. */
  marquet_error* (*map)(void* self, marquet_address address, int64_t bytes, int32_t writing, void** mapped);
  marquet_error* (*unmap)(void* self, marquet_address address, void* mapped);
  marquet_error* (*upload)(void* self, marquet_address to, const void* from, int64_t bytes);
  marquet_error* (*download)(void* self, void* to, marquet_address from, int64_t bytes);

  /* MARQUET_SOURCE bits. A function is required if its mask is not 0. */
  uint32_t export_sources;
  uint32_t import_sources;
  /* `memory` comes with its source and bytes, and gets a pointer, or a descriptor and offset. They must stay
   * valid until the buffer is released, and the host never closes the descriptor. */
  marquet_error* (*export_buffer)(void* self, void* buffer, marquet_shared_memory* memory);
  /* The memory outlives the buffer. It may be read-only if no step writes it. A caller's descriptor is
   * imported once, whole, and then serves many runs, between which the caller may write it. After an error
   * the host copies the memory instead. */
  marquet_error* (*import_buffer)(void* self, const marquet_shared_memory* memory, void** buffer);
  /* For shared memory that is not coherent: makes this kind's writes visible to others, and theirs to it.
   * Both come after the writes, and their bytes include any gaps between a view's elements. Only one kind
   * writes a buffer, but either function may be called on that kind and on those that read. */
  marquet_error* (*publish)(void* self, marquet_address address, int64_t bytes);
  marquet_error* (*refresh)(void* self, marquet_address address, int64_t bytes);

  /* Added in a later release. Each model has its own instance of a backend. If two instances' kinds have
   * equal ids and give the same name here, such as that of a device, then each one's kernels and functions
   * may be given the other's buffers, and a tensor passes between the models as it is. A buffer is still
   * released by the kind that made it. With NULL, that holds only for kinds with the same `self`. */
  const char* device;
} marquet_memory_kind;

/* ---- Steps ---- */

/* What a kernel gets for one run. */
typedef struct marquet_frame {
  size_t size;
  const marquet_address* inputs; /* Each operand's first element, in one of the backend's memory kinds. */
  const marquet_address* outputs;
  marquet_address scratch; /* For a step that asked for some. */
  void* queue;             /* From create_queue(), or NULL. */
} marquet_frame;

typedef struct marquet_kernel {
  size_t size;
  void* self;
  /* Called once, before any run, with each operand's stride on each axis, in elements. */
  marquet_error* (*bind)(void* self, const int64_t* const* input_strides,
                         const int64_t* const* output_strides);
  /* Required. May be called from many threads at once, each with its own frame. It may leave work in the
   * frame's queue: the operands then stay live, and untouched by others, until the queue has been waited on.
   */
  marquet_error* (*run)(void* self, const marquet_frame* frame);
  /* Called once, when no work is queued, also for a kernel that was never bound or that the host rejected. */
  void (*destroy)(void* self);
} marquet_kernel;

#define MARQUET_ALL_AXES 0xffffffffu

/* How a step reads or writes a value. With only `value` set, that is row-major and dense. The host meets it
 * with a view where it can, and otherwise with a copy. A constant is put in the backend's memory once. */
typedef struct marquet_operand {
  size_t size;
  const marquet_value* value;
  const int32_t* order; /* The axes from outermost to innermost in memory: {0, 2, 3, 1} is channels-last. */
  uint32_t strided;  /* One bit for each axis that may have any stride. The others are packed in `order`. */
  int32_t alignment; /* In bytes: a power of two, up to the memory kinds'. The element size is always met. */
  int64_t padding;   /* Bytes past the last element that may be read (input) or overwritten (output). */
  /* Added in a later release. NULL, or for each axis a number of elements, up to 65536, that its stride must
   * be a multiple of; 0 is any. An axis that is not `strided` then has the least such stride, so {0, 0, 16,
   * 0} pads the channels of an NHWC image to 16, and one that is has at least that. Rounding a stride up
   * leaves a gap, after the last element too, which holds no particular values. A step may read the gaps, and
   * overwrite those of its outputs. What a `strided` axis has beyond its least stride is not such a gap. */
  const int64_t* stride_multiples;
} marquet_operand;

/* An input and an output, by index, that may be the same memory in the same layout. The host makes use of it
 * only if their shapes and element sizes are equal. Never grows. */
typedef struct marquet_in_place {
  int32_t input;
  int32_t output;
} marquet_in_place;

typedef struct marquet_step {
  size_t size;
  const char* name; /* Of the kernel, for reports and profiles. */
  /* The nodes whose work it does, the main one first: from part of one, shared with other steps, to all. */
  int64_t node_count;
  const marquet_node* const* nodes;
  /* Arrays, which the host steps through by the first element's `size`. */
  int64_t input_count;
  const marquet_operand* inputs;
  int64_t output_count;
  const marquet_operand* outputs;
  int64_t in_place_count;
  const marquet_in_place* in_place; /* Best first. */
  int64_t scratch_bytes;
  const marquet_kernel* kernel; /* Its `self` passes to the host. */
} marquet_step;

/* Nodes that were all placed on one backend, with every shape known. An input may be empty. */
typedef struct marquet_partition {
  size_t size;
  int64_t node_count;
  const marquet_node* const* nodes; /* In an order in which they can run. */
  int64_t input_count;
  const marquet_value* const* inputs; /* What they read from elsewhere, constants aside. */
  int64_t output_count;
  const marquet_value* const* outputs; /* What they make that is needed elsewhere. */
} marquet_partition;

/* Something made once from constants, such as packed weights, that the plans for all shapes share. */
typedef struct marquet_packing {
  size_t size;
  int64_t constant_count;
  const marquet_value* const* constants; /* May hold NULL. */
  const char* tag;                       /* Names all else that the result depends on. */
  void* self;
  marquet_error* (*make)(void* self, void** packed); /* Called at once, or not at all. */
  void (*destroy)(void* packed);
} marquet_packing;

/* Added in a later release. A packing that lies in one of the backend's memory kinds, in a buffer that the
 * host allocates, counts against the model's memory limit and releases. */
typedef struct marquet_buffer_packing {
  size_t size;
  int64_t constant_count;
  const marquet_value* const* constants; /* May hold NULL. */
  const char* tag;                       /* Names all else that the result depends on. */
  int64_t memory_kind;                   /* Its index in the backend's list; 0 if there is no list. */
  int64_t bytes;
  void* self;
  /* Give one of these. It is called at once, or not at all. fill() writes zeroed host memory, which the host
   * takes to the buffer. fill_buffer() writes the buffer itself, as with a kernel on the device. */
  marquet_error* (*fill)(void* self, void* bytes);
  marquet_error* (*fill_buffer)(void* self, marquet_address buffer);
} marquet_buffer_packing;

/* A copy between two layouts within one memory kind. Strides count elements; `from` may hold any integers. */
typedef struct marquet_copy {
  size_t size;
  int64_t element_bytes;
  int64_t rank;
  const int64_t* shape;
  const int64_t* from;
  const int64_t* to;
} marquet_copy;

/* ---- Backends ---- */

/* An operator that Marquet lacks. Its nodes reach supports() and lower() like any others. */
typedef struct marquet_operator {
  size_t size;
  const char* name; /* "domain.Name" for ONNX, and the custom code for TFLite. */
  int32_t least_inputs;
  int32_t most_inputs;
  int32_t least_outputs;
  int32_t most_outputs;
  uint64_t shape_inputs; /* One bit for each of the first 32 inputs whose elements decide output shapes. */
  void* self;
  /* The shape rule, required: checks the operands and attributes, and calls set_output() for each output. It
   * runs at load with what is known, and again with all input shapes known and `shape_inputs` constant, when
   * it must give every size. Of the node's outputs, only the count and any quantisation mean anything. */
  marquet_error* (*infer)(void* self, const marquet_node* node, marquet_inference* inference);
} marquet_operator;

enum {
  /* It attends over a cache where that lies. An Attention with a past that it accepts comes to lower() as two
   * Concat nodes and a JoinedAttention, so it must accept those and other windows. See also
   * marquet_attention.repeats. */
  MARQUET_BACKEND_READS_CACHES = 1,
  /* It looks at marquet_value.constant_bits. Constants of 2 and 4 bits may then come as their file packs
   * them: lowest bits first, with no padding between rows. Otherwise the host keeps a copy with a byte for
   * each element. As an operand of a step, a constant always has a byte for each. */
  MARQUET_BACKEND_READS_PACKED = 2
};

/* One model's instance of a backend. */
typedef struct marquet_backend {
  size_t size;
  void* self;
  /* Called last, after its kernels, queues, buffers and packings have ended. */
  void (*destroy)(void* self);

  /* Best first; none means host memory. A kernel isn't told which of them an operand is in. */
  int64_t memory_kind_count;
  const marquet_memory_kind* const* memory_kinds;
  int64_t operator_count;
  const marquet_operator* const* operators;

  /* Required. NULL if it can run the node, and otherwise an error that gives the reason. A limit on a size
   * that is still unknown is applied in lower(). Nodes with bodies, sequences or optionals, and those whose
   * results' shapes can't be planned, are never offered. */
  marquet_error* (*supports)(void* self, const marquet_node* node);
  /* Required. Called for each partition and set of input shapes. Every node must end up in a step, as a
   * window, left or failed. An error ends the run; fail() lets another backend try. */
  marquet_error* (*lower)(void* self, const marquet_partition* partition, marquet_lowering* lowering);
  /* May set the members of `kernel`, which comes zeroed but for its size. It has one input and one output,
   * and is never bound. Otherwise the host copies, through map() or transfers. */
  marquet_error* (*copy_kernel)(void* self, const marquet_copy* copy, marquet_kernel* kernel);

  /* All three or none. A context gets a queue when it first has work, which must take effect in order. */
  marquet_error* (*create_queue)(void* self, void** queue);
  /* The fence: returns, with an error too, only when no queued work touches memory any more. The host calls
   * it when the next action is another backend's or its own, and before a run ends in any way. */
  marquet_error* (*wait)(void* self, void* queue);
  void (*destroy_queue)(void* self, void* queue);

  /* Added in a later release. Before each lower(), the host finds groups among the partition's nodes, and
   * this says whether the backend would do one in a single step. A refused group is offered again without the
   * last part of its epilogue, and an elementwise group grows only until it is refused. What is left over may
   * join other groups. Without this function, there are no groups. */
  int32_t (*accepts)(void* self, const marquet_group* group);

  /* Added in a later release. */

  uint64_t flags; /* MARQUET_BACKEND bits. */
  /* Asked of each node after accepts(), under MARQUET_PRECISION_F16: whether its step could take any of its
   * float32 operands as float16, each whatever the others are. The host chooses among the tensors that only
   * such nodes of the partition touch, sparing those that float16 would harm, and lower() finds them with
   * that type. Constants keep theirs, and what only moves elements has one type on both sides. */
  int32_t (*takes_float16)(void* self, const marquet_node* node);
} marquet_backend;

/* The least precision that a backend may compute in. More is always allowed. Tensors keep their types, unless
 * the backend has takes_float16(). */
enum { MARQUET_PRECISION_F32 = 0, MARQUET_PRECISION_BF16 = 1, MARQUET_PRECISION_F16 = 2 };

typedef struct marquet_settings {
  size_t size;
  int32_t threads;
  int32_t precision;
  int64_t option_count; /* The caller's backend_options for this backend. */
  const char* const* option_names;
  const char* const* option_values;
  /* Added in a later release. For marquet_host.read_cache and write_cache, until the backend's destroy() has
   * returned. Never NULL, even if the caller wants nothing kept. */
  marquet_cache* cache;
} marquet_settings;

typedef struct marquet_plugin {
  size_t size;
  int64_t abi;      /* MARQUET_PLUGIN_ABI. These two members come first in every version. */
  const char* name; /* What users call the backend: up to 64 letters, digits, '_', '-' and '.'. */
  /* Makes an instance. `*backend`, and all that it points to, must last until its destroy().
   * An option that is unknown or wrong is MARQUET_FAULT_INVALID_INPUT, which reaches the caller. Any other
   * error, such as "no device was found", makes the backend unavailable for that reason. */
  marquet_error* (*create)(const marquet_settings* settings, const marquet_backend** backend);
} marquet_plugin;

/* ---- The host's services ---- */

typedef struct marquet_host {
  size_t size;
  int64_t abi; /* These two members come first in every version. */

  /* Formats as printf does. Never NULL. The host adds the names of the node and the backend. */
  marquet_error* (*error)(int32_t fault, const char* format, ...);
  /* Frees an error that won't be returned. */
  void (*discard)(marquet_error* error);

  /* A node's attribute, or NULL; and the value of one of that kind, or else `otherwise`. */
  const marquet_attribute* (*attribute)(const marquet_node* node, const char* name);
  int64_t (*integer)(const marquet_node* node, const char* name, int64_t otherwise);
  double (*real)(const marquet_node* node, const char* name, double otherwise);
  const char* (*text)(const marquet_node* node, const char* name, const char* otherwise);

  /* Resolved geometry, which lasts as long as the node. NULL, or -1, for another operator or while what it
   * depends on is unknown; in lower(), all is known. */
  const marquet_spatial* (*spatial)(const marquet_node* node); /* Conv, ConvTranspose and the pools. */
  const marquet_resize_filter* (*resize_filter)(const marquet_node* node, int64_t axis);
  const marquet_pads* (*pads)(const marquet_node* node);
  int64_t (*reduced_axes)(const marquet_node* node); /* One bit for each axis that a Reduce operator folds. */

  /* For a shape rule. The rank and any size may be -1. */
  void (*set_output)(marquet_inference* inference, int64_t index, int32_t dtype, int64_t rank,
                     const int64_t* shape);

  /* For lower(). The host checks each call. After a wrong one it ignores the rest, returning NULL, 0 or an
   * error, and reports the fault when lower() returns. */

  /* Whether the node has not yet been dealt with. */
  int32_t (*is_open)(marquet_lowering* lowering, const marquet_node* node);
  /* The only node that needs the value, if that is an open one of this partition: a candidate for fusion. */
  const marquet_node* (*sole_consumer)(marquet_lowering* lowering, const marquet_value* value);
  /* Writes the order, one entry per axis, in which the value is written. Row-major while that is not known.
   */
  void (*order)(marquet_lowering* lowering, const marquet_value* value, int32_t* order);
  /* A new value that passes between steps of this partition. */
  const marquet_value* (*temporary)(marquet_lowering* lowering, int32_t dtype, int64_t rank,
                                    const int64_t* shape);
  /* What the packing makes, or made before. It lasts as long as any kernel of this call of lower(). An error
   * is the one from make(), and belongs to the caller. */
  marquet_error* (*packed)(marquet_lowering* lowering, const marquet_packing* packing, void** packed);
  /* Steps may be added in any order. */
  void (*add_step)(marquet_lowering* lowering, const marquet_step* step);
  /* Hands over a MARQUET_NODE_WINDOW node. The host makes views where it can, and copies elsewhere. */
  void (*window)(marquet_lowering* lowering, const marquet_node* node);
  /* Runs the node on the host's reference kernel, or fails it if the backend's memory is not addressable. */
  void (*leave)(marquet_lowering* lowering, const marquet_node* node);
  /* Gives the node to the next backend. All steps are then dropped and the rest is lowered again, so lower()
   * may return without dealing with the other nodes. */
  void (*fail)(marquet_lowering* lowering, const marquet_node* node, const char* reason);

  /* For run(): calls task(data, i) for each i below `count` on the model's threads, and waits for all. */
  void (*parallel_for)(const marquet_frame* frame, int64_t count, void (*task)(void* data, int64_t index),
                       void* data);

  /* Added in a later release. */

  /* For lower(): the accepted group that the node is in. NULL if there is none, or one of its nodes is no
   * longer open. Its nodes may still be lowered one by one. */
  const marquet_group* (*group)(marquet_lowering* lowering, const marquet_node* node);
  /* The node's attribute, or else its operator's default. NULL for a default that is 0 or empty, or that
   * depends on the operands. */
  const marquet_attribute* (*attribute_or_default)(const marquet_node* node, const char* name);

  /* For lower(): the partition's fingerprint, as 32 hexadecimal digits and a NUL. It covers the operators,
   * attributes and connections, the order of `nodes`, `inputs` and `outputs`, and each value's type, shape,
   * quantisation and constant elements, but no names. It is the same in every process. The first call reads
   * all the weights. */
  const char* (*fingerprint)(marquet_lowering* lowering);
  /* For lower(): as packed(), and `*buffer` is where the packing starts. */
  marquet_error* (*packed_buffer)(marquet_lowering* lowering, const marquet_buffer_packing* packing,
                                  marquet_address* buffer);

  /* The cache keeps bytes on disk, such as compiled programs, and serves any thread at any time. A key is any
   * bytes that name all that the entry depends on, such as a fingerprint and the driver's version. The host
   * adds the plugin's build, the precision and the backend's options. An entry may vanish at any time.
   *
   * If there is an undamaged entry, read_cache() calls take() with its bytes, which are aligned to 64, and
   * returns what take() does: 0 rejects them. Otherwise it returns 0. After a 0, compile and write again. */
  int32_t (*read_cache)(marquet_cache* cache, const void* key, int64_t key_bytes,
                        int32_t (*take)(void* data, const void* bytes, int64_t count), void* data);
  /* Readers see the old entry or the new one, never a part. It can't fail, since a cache only saves time. */
  void (*write_cache)(marquet_cache* cache, const void* key, int64_t key_bytes, const void* bytes,
                      int64_t count);
  /* The backend's cache in another folder, which lasts as long as `cache`. An empty name keeps nothing. */
  marquet_cache* (*cache_in)(marquet_cache* cache, const char* folder);
} marquet_host;

/* The one symbol that a plugin exports. It may be called more than once, and from any thread,
 * and should do no more than keep `host` and return. Both structs last as long as the process, since a plugin
 * is never unloaded. A plugin that can't work with this host returns NULL. */
__attribute__((visibility("default"))) const marquet_plugin* marquet_plugin_entry(const marquet_host* host);

#ifdef __cplusplus
}
#endif

#endif /* MARQUET_BACKEND_H_ */
