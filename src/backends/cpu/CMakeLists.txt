# The instruction sets of the target architecture, least capable first: each one's Isa enumerator and flags.
set(marquet_isas scalar)
set(isa_scalar kScalar)
if(MARQUET_FUZZ)
  # Instrumenting the wider kernels takes longer than all the rest.
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND marquet_isas avx2 avxvnni avx512 avx512vnni avx512bf16)
  set(avx2_flags -mavx2 -mfma -mf16c)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512bw -mavx512dq -mavx512vl)
  set(isa_avx2 kAvx2 ${avx2_flags})
  set(isa_avxvnni kAvxVnni ${avx2_flags} -mavxvnni)
  set(isa_avx512 kAvx512 ${avx512_flags})
  set(isa_avx512vnni kAvx512Vnni ${avx512_flags} -mavx512vnni)
  set(isa_avx512bf16 kAvx512Bf16 ${avx512_flags} -mavx512vnni -mavx512bf16)
  option(MARQUET_EMULATE_ISA "For tests: run the kernels of wider sets on AVX2, slowly (needs SIMDe)" OFF)
  if(MARQUET_EMULATE_ISA)
    foreach(isa avxvnni avx512 avx512vnni avx512bf16)
      list(TRANSFORM isa_${isa} TOUPPER REGEX "^-mavx(vnni|512)")
      list(TRANSFORM isa_${isa} REPLACE "^-M" "-DEMULATE_")
      list(APPEND isa_${isa} -DMARQUET_EMULATE_ISA -Wno-psabi
           --include=${PROJECT_SOURCE_DIR}/tests/cpp/emulated_isa.hpp)
    endforeach()
    set_property(SOURCE common/isa.cpp TARGET_DIRECTORY marquet_cpu PROPERTY COMPILE_DEFINITIONS MARQUET_EMULATE_ISA)
  endif()
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  list(APPEND marquet_isas neon neonfp16 neondot neoni8mm)
  set(isa_neon kNeon)
  set(isa_neonfp16 kNeonFp16 -march=armv8.2-a+fp16)
  set(isa_neondot kNeonDot -march=armv8.2-a+dotprod)
  set(isa_neoni8mm kNeonI8mm -march=armv8.2-a+dotprod+i8mm)
endif()

# marquet_kernel_family(FAMILY TABLE ISA...)
#
# Compiles microkernels/FAMILY.isa.cpp once for each ISA that the architecture has, with that set's flags and with
# MARQUET_ISA_NAMESPACE naming its namespace. microkernels/FAMILY.hpp declares the struct TABLE and
#     const TABLE& FAMILY_kernels(Isa cap);
# which is generated here and gives the most capable usable build. A family that doesn't list `scalar` may
# have none, so its function returns a pointer that may be null. The source defines its table with
#     MARQUET_KERNEL_TABLE(TABLE) = {...};
function(marquet_kernel_family family table)
  if(scalar IN_LIST ARGN)
    set(result "const ${table}&")
    set(address "")
    set(choices "  return scalar::k${table};\n")
  else()
    set(result "const ${table}*")
    set(address "&")
    set(choices "  return nullptr;\n")
  endif()
  set(declarations "")
  foreach(isa IN LISTS marquet_isas)
    if(NOT isa IN_LIST ARGN)
      continue()
    endif()
    set(flags ${isa_${isa}})
    list(POP_FRONT flags enumerator)
    set(target marquet_${family}_${isa})
    add_library(${target} OBJECT microkernels/${family}.isa.cpp)
    target_link_libraries(${target} PRIVATE marquet_options marquet_cpu_headers)
    target_compile_definitions(${target} PRIVATE MARQUET_ISA_NAMESPACE=${isa} MARQUET_ISA=Isa::${enumerator})
    # Optimised in every build type: a library function left out of line would be compiled with wide
    # instructions, and the linker could hand that copy to a baseline caller.
    target_compile_options(${target} PRIVATE ${flags} -O2 -fno-exceptions -fno-math-errno -ffp-contract=off)
    target_sources(marquet_objects INTERFACE $<TARGET_OBJECTS:${target}>)
    if(flags)
      set_property(GLOBAL APPEND PROPERTY marquet_wide_objects $<TARGET_OBJECTS:${target}>)
    endif()
    string(APPEND declarations "namespace ${isa} { extern const ${table} k${table}; }\n")
    if(NOT isa STREQUAL scalar)
      string(PREPEND choices "  if (usable(Isa::${enumerator}, cap)) return ${address}${isa}::k${table};\n")
    endif()
  endforeach()
  set(dispatch ${CMAKE_CURRENT_BINARY_DIR}/${family}_dispatch.cpp)
  file(CONFIGURE OUTPUT ${dispatch} CONTENT
    "#include \"backends/cpu/microkernels/${family}.hpp\"
namespace marquet::cpu {
${declarations}${result} ${family}_kernels([[maybe_unused]] Isa cap) {
${choices}}
}
")
  target_sources(marquet_cpu PRIVATE ${dispatch})
endfunction()

# Float convolutions and matrix products.
marquet_kernel_family(gemm GemmKernels scalar avx2 avx512 neon)
marquet_kernel_family(half HalfKernels avx512bf16)
marquet_kernel_family(float16 Float16Kernels neonfp16)
marquet_kernel_family(weight_only WeightOnlyKernels scalar avx2 avx512 neon)
marquet_kernel_family(winograd WinogradKernels scalar avx2 avx512 neon)
marquet_kernel_family(depthwise DepthwiseKernels scalar avx2 avx512 neon)

# Elementwise, pooling, normalisation and other vector work.
marquet_kernel_family(copy CopyKernels scalar avx2 avx512 neon)
marquet_kernel_family(elementwise ElementwiseKernels scalar avx2 avx512 neon)
marquet_kernel_family(reduction ReductionKernels scalar avx2 avx512 neon)
marquet_kernel_family(sampling SamplingKernels scalar avx2 avx512 neon)
marquet_kernel_family(attention AttentionKernels scalar avx2 avx512 neon)
marquet_kernel_family(cells CellKernels scalar avx2 avx512 neon)
marquet_kernel_family(linear_attention LinearAttentionKernels scalar avx2 avx512 neon)

# Integer kernels.
marquet_kernel_family(integer_gemm IntegerKernels scalar avx2 avxvnni avx512 avx512vnni neon neondot neoni8mm)
marquet_kernel_family(integer_depthwise IntegerDepthwiseKernels scalar avx2 avxvnni avx512 avx512vnni neon neondot)
marquet_kernel_family(block_gemm BlockGemmKernels avx2 avxvnni avx512 avx512vnni neondot neoni8mm)
marquet_kernel_family(quantize QuantizeKernels scalar avx2 avx512 neon)
marquet_kernel_family(fixed_point FixedPointKernels scalar avx2 avx512 neon)

# Without these flags, GCC moves a tile's sums between registers, or spills one, wherever two loops meet.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(tiled microkernels/integer_gemm.isa.cpp)
  if(neon IN_LIST marquet_isas)
    list(APPEND tiled microkernels/gemm.isa.cpp microkernels/depthwise.isa.cpp)
  endif()
  set_property(SOURCE ${tiled} PROPERTY COMPILE_OPTIONS -fira-region=one -frename-registers -fno-schedule-insns)
endif()

# The test that no wide object defines a symbol which baseline code could be linked to.
get_property(wide_objects GLOBAL PROPERTY marquet_wide_objects)
if(wide_objects)
  add_test(NAME cpu.wide_code_stays_in_its_namespace
           COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM} "-DOBJECTS=${wide_objects}" "-DISAS=${marquet_isas}"
                   -P ${PROJECT_SOURCE_DIR}/tests/cpp/check_kernel_symbols.cmake)
endif()

# Times each method of convolution, for scripts/fit-convolution-costs.
add_executable(time_convolutions EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/time_convolutions.cpp)
target_link_libraries(time_convolutions PRIVATE marquet_objects marquet_options)
