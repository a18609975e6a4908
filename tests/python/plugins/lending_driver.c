// Preloaded in front of the OpenCL loader, this takes the liberties that the specification allows with host
// memory that a driver is lent, and aborts at what it forbids. It serves one thread. The variable DRIVER is:
//   shadows   The device works on a copy of all but the first such buffer, which is the plugin's trial.
//   discards  The device works on the host's bytes, and transfers really copy them onto themselves.
// Under both, a mapping that invalidates its region spoils it.

#define CL_TARGET_OPENCL_VERSION 120
#include <CL/cl.h>
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REAL(name) ((__typeof__(&(name)))dlsym(dlopen("libOpenCL.so.1", RTLD_NOW), #name))

typedef struct {
  cl_mem buffer;  // NULL for a free entry.
  char* host;
  size_t bytes;
  int read_only;
  int shadowed;
  size_t mapped_at;
  size_t mapped_bytes;  // That must go back to the device.
} Loan;

enum { kMostLoans = 64 };
static Loan loans[kMostLoans];

static void forbid(int happens, const char* what) {
  if (!happens) return;
  fprintf(stderr, "the driver was misused: %s\n", what);
  abort();
}

static Loan* loan_of(cl_mem buffer) {
  for (Loan* loan = loans; loan < loans + kMostLoans; ++loan) {
    if (loan->buffer == buffer) return loan;
  }
  return NULL;
}

// Faults if the pages are read-only.
static void rewrite(volatile char* bytes, size_t count) {
  for (size_t i = 0; i < count; ++i) bytes[i] = bytes[i];
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t bytes, void* data, cl_int* status) {
  static int earlier_loans;
  char* host = data;
  if (!(flags & CL_MEM_USE_HOST_PTR)) return REAL(clCreateBuffer)(context, flags, bytes, data, status);
  for (const Loan* other = loans; other < loans + kMostLoans; ++other) {
    forbid(other->buffer && host < other->host + other->bytes && other->host < host + bytes,
           "two buffers lie on the same host memory");
  }
  const int read_only = (flags & CL_MEM_READ_ONLY) != 0;
  if (!read_only) rewrite(host, bytes);
  if (earlier_loans > 0) fputs("<lent>\n", stderr);
  const int shadowed = earlier_loans++ > 0 && strcmp(getenv("DRIVER"), "shadows") == 0;
  if (shadowed) flags ^= CL_MEM_USE_HOST_PTR | CL_MEM_COPY_HOST_PTR;
  Loan* loan = loan_of(NULL);
  forbid(loan == NULL, "buffers are never released");
  *loan = (Loan){.buffer = REAL(clCreateBuffer)(context, flags, bytes, data, status),
                 .host = host,
                 .bytes = bytes,
                 .read_only = read_only,
                 .shadowed = shadowed};
  return loan->buffer;
}

cl_int clReleaseMemObject(cl_mem buffer) {
  Loan* loan = loan_of(buffer);
  if (loan) loan->buffer = NULL;
  return REAL(clReleaseMemObject)(buffer);
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t at, size_t bytes,
                           void* to, cl_uint count, const cl_event* earlier, cl_event* event) {
  rewrite(to, bytes);
  return REAL(clEnqueueReadBuffer)(queue, buffer, blocks, at, bytes, to, count, earlier, event);
}

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, size_t at, size_t bytes,
                            const void* from, cl_uint count, const cl_event* earlier, cl_event* event) {
  const Loan* loan = loan_of(buffer);
  if (loan && !loan->shadowed) rewrite(loan->host + at, bytes);
  return REAL(clEnqueueWriteBuffer)(queue, buffer, blocks, at, bytes, from, count, earlier, event);
}

void* clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocks, cl_map_flags flags, size_t at,
                         size_t bytes, cl_uint count, const cl_event* earlier, cl_event* event,
                         cl_int* status) {
  Loan* loan = loan_of(buffer);
  forbid(loan && loan->read_only && flags != CL_MAP_READ, "an input is mapped for writing");
  char* mapped = NULL;
  if (loan && loan->shadowed) {
    mapped = loan->host + at;
    loan->mapped_at = at;
    loan->mapped_bytes = flags == CL_MAP_READ ? 0 : bytes;
    *status = clEnqueueReadBuffer(queue, buffer, CL_TRUE, at, bytes, mapped, count, earlier, event);
  } else {
    mapped = REAL(clEnqueueMapBuffer)(queue, buffer, blocks, flags, at, bytes, count, earlier, event, status);
  }
  if (flags & CL_MAP_WRITE_INVALIDATE_REGION) memset(mapped, 0xA5, bytes);
  return mapped;
}

cl_int clEnqueueUnmapMemObject(cl_command_queue queue, cl_mem buffer, void* mapped, cl_uint count,
                               const cl_event* earlier, cl_event* event) {
  const Loan* loan = loan_of(buffer);
  if (!loan || !loan->shadowed)
    return REAL(clEnqueueUnmapMemObject)(queue, buffer, mapped, count, earlier, event);
  if (loan->mapped_bytes == 0) return CL_SUCCESS;
  return clEnqueueWriteBuffer(queue, buffer, CL_TRUE, loan->mapped_at, loan->mapped_bytes, mapped, count,
                              earlier, event);
}
