// The start of every program, after the headers. A work-item handles vectors of LANES elements.

#define PASTE(a, b) a##b
#define JOIN(a, b) PASTE(a, b)
typedef JOIN(float, LANES) Reals;
typedef JOIN(int, LANES) Ints;
#define load_vector JOIN(vload, LANES)
#define store_vector JOIN(vstore, LANES)
#define TO(type) JOIN(convert_##type, LANES)
#define BITS_AS(type) JOIN(as_##type, LANES)

// A GPU keeps what a function gets by pointer in registers only if the function is inlined.
#define INLINED static __attribute__((always_inline))
// Drivers for CPUs take seconds to compile what is inlined many times.
#ifdef ON_CPU
#define OUTLINED static __attribute__((noinline))
#else
#define OUTLINED static
#endif

// Views are offsets, since sub-buffers must be aligned far more coarsely.
#define OPERAND(name) global uchar* name##_buffer, long name##_offset
#define AT(name) (name##_buffer + name##_offset)
// All kernels take these arguments, whichever they use. Work-items from `items` on fill the last group.
// `fault` is lowered to `ticket` if the data is wrong.
#define FIRST_OPERANDS OPERAND(a), OPERAND(b), OPERAND(c), OPERAND(d), OPERAND(y)
#define OTHER_ARGUMENTS(Parameters) \
  constant Parameters* p, global const int* table, global int* fault, int ticket, int items
#define KERNEL(Parameters) kernel void run(FIRST_OPERANDS, OTHER_ARGUMENTS(Parameters))
// For a launch that `is_wide`.
#define WIDE_KERNEL(Parameters) \
  kernel void run(FIRST_OPERANDS, OPERAND(z), OPERAND(e), OPERAND(f), OTHER_ARGUMENTS(Parameters))

// Each slot's offset at this turn of the loops, where a turn covers `lanes` of the innermost. `*count` of
// those lie inside it.
INLINED int8 locate_lanes(constant Nest* nest, uint turn, int lanes, int* count) {
  uint size = (nest->size[0] + lanes - 1) / lanes;
  uint rest = nest->rank > 1 ? turn / size : 0;
  const int first = (turn - rest * size) * lanes;
  *count = min(lanes, nest->size[0] - first);
  int8 offsets = first * vload8(0, nest->stride[0]);
  for (int axis = 1; axis < nest->rank; ++axis) {
    turn = rest;
    size = nest->size[axis];
    rest = axis + 1 < nest->rank ? turn / size : 0;
    offsets += (int)(turn - rest * size) * vload8(0, nest->stride[axis]);
  }
  return offsets;
}

INLINED int8 locate(constant Nest* nest, int turn) {
  int count;
  return locate_lanes(nest, turn, 1, &count);
}

INLINED long load_integer(global const uchar* data, int at, int dtype) {
  if (dtype == kInt64) return ((global const long*)data)[at];
  if (dtype == kInt32) return ((global const int*)data)[at];
  return dtype == kInt8 ? (char)data[at] : data[at];
}

INLINED void store_integer(global uchar* data, int at, int dtype, long value) {
  if (dtype == kInt64) {
    ((global long*)data)[at] = value;
  } else if (dtype == kInt32) {
    ((global int*)data)[at] = value;
  } else {
    data[at] = dtype == kBool ? value != 0 : value;
  }
}

// Unlike fmin and fmax, these keep a NaN.
INLINED Reals least(Reals a, Reals b) { return a < b || a != a ? a : b; }
INLINED Reals most(Reals a, Reals b) { return a > b || a != a ? a : b; }

// OpenCL lets a quotient be 2.5 ulps off and a root 3, which a Floor would turn into a whole step. Where they
// can't be had correctly rounded, the remainder mends them: a result that a float can hold is then exact.
#ifdef ROUGH_DIVISION
INLINED Reals mended(Reals rough, Reals error) { return isfinite(error) && error != 0.0f ? rough + error : rough; }
INLINED Reals divide(Reals top, Reals bottom) {
  const Reals rough = top / bottom;
  return mended(rough, fma(-rough, bottom, top) / bottom);
}
INLINED Reals root(Reals x) {
  const Reals rough = sqrt(x);
  return mended(rough, fma(-rough, rough, x) / (2.0f * rough));
}
#else
INLINED Reals divide(Reals top, Reals bottom) { return top / bottom; }
INLINED Reals root(Reals x) { return sqrt(x); }
#endif

// Tensors of floats are float32 or float16 in memory, and float32 in registers, which needs no extension.
// `dtype` is the same for all work-items, so a branch on it is cheap, and a constant one costs nothing.

INLINED float load_float(global const uchar* data, int at, int dtype) {
  return dtype == kFloat16 ? vload_half(at, (global const half*)data) : ((global const float*)data)[at];
}

INLINED void store_float(global uchar* data, int at, int dtype, float value) {
  if (dtype == kFloat16) {
    vstore_half_rte(value, at, (global half*)data);
  } else {
    ((global float*)data)[at] = value;
  }
}

// Whether a vector of floats that starts here lies on a multiple of its size. Some GPUs move a vector with
// one instruction only through a pointer whose type promises that. A CPU gains nothing from knowing.
INLINED bool is_aligned(global const uchar* data, int at, int dtype) {
#ifdef ON_CPU
  return false;
#else
  const uint bytes = dtype == kFloat16 ? 2 : 4;
  return (((uint)(size_t)data + at * bytes) & (LANES * bytes - 1)) == 0;
#endif
}

INLINED Reals load_aligned_floats(global const uchar* data, int at, int dtype) {
  if (dtype == kFloat16) return JOIN(vloada_half, LANES)(0, (global const half*)data + at);
  return *(global const Reals*)((global const float*)data + at);
}

// LANES neighbours, at any alignment.
INLINED Reals load_floats(global const uchar* data, int at, int dtype) {
  if (is_aligned(data, at, dtype)) return load_aligned_floats(data, at, dtype);
  if (dtype == kFloat16) return JOIN(vload_half, LANES)(0, (global const half*)data + at);
  return load_vector(0, (global const float*)data + at);
}

INLINED void store_floats(global uchar* data, int at, int dtype, Reals values) {
  if (dtype == kFloat16 && is_aligned(data, at, dtype)) {
    JOIN(JOIN(vstorea_half, LANES), _rte)(values, 0, (global half*)data + at);
  } else if (dtype == kFloat16) {
    JOIN(JOIN(vstore_half, LANES), _rte)(values, 0, (global half*)data + at);
  } else if (is_aligned(data, at, dtype)) {
    *(global Reals*)((global float*)data + at) = values;
  } else {
    store_vector(values, 0, (global float*)data + at);
  }
}

// Whether load() and store() move this type's vectors in line. A CPU's driver would be slow to compile halves
// in so many places.
#ifdef ON_CPU
#define IS_COMMON(dtype) ((dtype) == kFloat32)
#else
#define IS_COMMON(dtype) ((dtype) == kFloat32 || (dtype) == kFloat16)
#endif

// A GPU keeps an array in registers only if every index is known once its loops are unrolled.
#ifdef ON_CPU
#define FOR_LANES(i, count) for (int i = 0; i < (count); ++i)
#else
#define FOR_LANES(i, count) _Pragma("unroll") for (int i = 0; i < LANES; ++i) if (i < (count))
#endif

// Loads and stores of any format move `count` elements, `stride` apart. The other lanes hold anything finite.

OUTLINED Ints gather_bytes(global const uchar* data, int stride, int count) {
  int lanes[LANES] = {0};
  FOR_LANES(i, count) lanes[i] = data[i * stride];
  return load_vector(0, lanes);
}

// Less their zero point.
INLINED Ints load_bytes(global const uchar* data, int at, int stride, int count, constant Format* format) {
  const int flip = format->dtype == kInt8 ? 128 : 0;
  const Ints stored =
      stride == 1 && count == LANES ? TO(int)(load_vector(0, data + at)) : gather_bytes(data + at, stride, count);
  return (stored ^ flip) - (format->zero_point + flip);
}

OUTLINED Reals load_any(global const uchar* data, int at, int stride, int count, constant Format* format) {
  if (format->scale != 0) return TO(float)(load_bytes(data, at, stride, count, format)) * format->scale;
  float lanes[LANES] = {0};
  const int dtype = format->dtype;
  if (dtype == kFloat32 || dtype == kFloat16) {
    if (stride == 0) return load_float(data, at, dtype);
    if (!IS_COMMON(kFloat16) && stride == 1 && count == LANES) return load_floats(data, at, dtype);
    FOR_LANES(i, count) lanes[i] = load_float(data, at + i * stride, dtype);
  } else {
    FOR_LANES(i, count) lanes[i] = load_integer(data, at + i * stride, dtype);
  }
  return load_vector(0, lanes);
}

INLINED Reals load(global const uchar* data, int at, int stride, int count, constant Format* format) {
  const int dtype = format->dtype;
  if (IS_COMMON(dtype) && stride == 1 && count == LANES) return load_floats(data, at, dtype);
  return load_any(data, at, stride, count, format);
}

// The values must fit.
INLINED void store_bytes(global uchar* data, int at, int stride, int count, Ints values) {
  if (stride == 1 && count == LANES) {
    store_vector(TO(uchar)(values & 255), 0, data + at);
    return;
  }
  int lanes[LANES];
  store_vector(values, 0, lanes);
  FOR_LANES(i, count) data[at + i * stride] = lanes[i];
}

// Oclgrind misreads the scalar bounds of a vector's clamp(), min() or max().
INLINED Ints within(Ints values, int low, int high) { return clamp(values, (Ints)low, (Ints)high); }

// Far enough beyond any byte, and 0 for NaN.
INLINED Reals bounded(Reals steps) { return steps == steps ? least(most(steps, -1024.0f), 1024.0f) : 0.0f; }

// Quantised, but not yet clamped.
INLINED Ints steps_of(Reals values, constant Format* format) {
  const Reals steps = bounded(divide(values, format->scale));
  return TO(int)(format->ties_away ? round(steps) : rint(steps)) + format->zero_point;
}

OUTLINED void store_any(global uchar* data, int at, int stride, int count, constant Format* format,
                        Reals values) {
  const int dtype = format->dtype;
  const int low = dtype == kInt8 ? -128 : 0;
  if (format->scale != 0) {
    store_bytes(data, at, stride, count, within(steps_of(values, format), low, low + 255));
    return;
  }
  float lanes[LANES];
  store_vector(values, 0, lanes);
  if (!IS_COMMON(kFloat16) && dtype == kFloat16 && stride == 1 && count == LANES) {
    store_floats(data, at, kFloat16, values);
  } else if (dtype == kFloat32 || dtype == kFloat16) {
    FOR_LANES(i, count) store_float(data, at + i * stride, dtype, lanes[i]);
  } else {
    FOR_LANES(i, count) {
      long whole = lanes[i] == lanes[i] ? convert_long_sat(lanes[i]) : 0;
      if (dtype == kInt32) whole = clamp(whole, (long)INT_MIN, (long)INT_MAX);
      if (dtype == kInt8 || dtype == kUint8) whole = clamp(whole, (long)low, low + 255L);
      store_integer(data, at + i * stride, dtype, dtype == kBool ? lanes[i] != 0 : whole);
    }
  }
}

INLINED void store(global uchar* data, int at, int stride, int count, constant Format* format, Reals values) {
  const int dtype = format->dtype;
  if (IS_COMMON(dtype) && stride == 1 && count == LANES) {
    store_floats(data, at, dtype, values);
  } else {
    store_any(data, at, stride, count, format, values);
  }
}

OUTLINED Reals exponential(Reals x) { return exp(x); }
INLINED Reals sigmoid(Reals x) { return 1.0f / (1.0f + exponential(-x)); }

// The normal distribution below x, within 1e-7: Abramowitz and Stegun, 7.1.26.
INLINED Reals normal_below(Reals x) {
  const Reals t = 1.0f / (1.0f + 0.3275911f * M_SQRT1_2_F * fabs(x));
  const Reals series =
      t * (0.254829592f + t * (-0.284496736f + t * (1.421413741f + t * (-1.453152027f + t * 1.061405429f))));
  const Reals tail = 0.5f * series * exponential(-0.5f * x * x);
  return x < 0.0f ? tail : 1.0f - tail;
}

OUTLINED Reals activate_any(constant Function* f, Reals x) {
  switch (f->code) {
    case kLeakyRelu: return x < 0.0f ? f->alpha * x : x;
    case kHardSigmoid: return least(most(f->alpha * x + f->beta, 0.0f), 1.0f);
    case kHardSwish: return x * least(most(f->alpha * x + f->beta, 0.0f), 1.0f);
    case kSigmoid: return sigmoid(x);
    case kSwish: return x * sigmoid(f->alpha * x);
    case kTanh: return tanh(x);
    case kGelu: return x * normal_below(x);
    default: return x * sigmoid(1.5957691216f * (x + 0.044715f * x * x * x));
  }
}

INLINED Reals activate(constant Function* f, Reals x) {
  if (f->code == kIdentity) return x;
  return f->code == kClip ? least(most(x, f->alpha), f->beta) : activate_any(f, x);
}
