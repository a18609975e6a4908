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

# A family is built once for each width of vector, unless it is listed here with its own sets.
set(sets_of_half avx512bf16)
set(sets_of_float16 neonfp16)
set(sets_of_integer_gemm scalar avx2 avxvnni avx512 avx512vnni neon neondot neoni8mm)
set(sets_of_integer_depthwise scalar avx2 avxvnni avx512 avx512vnni neon neondot)
set(sets_of_block_gemm avx2 avxvnni avx512 avx512vnni neondot neoni8mm)
# Memory bounds nearly all of these, so wider vectors would not repay their code.
set(sets_of_typed scalar avx2 neon)
set(sets_of_conversion scalar avx2 neon)
set(sets_of_generation scalar avx2 neon)
set(sets_of_ranking scalar avx2 neon)
set(sets_of_scan scalar avx2 neon)
file(GLOB kernel_sources CONFIGURE_DEPENDS microkernels/*.isa.cpp)
foreach(source IN LISTS kernel_sources)
  cmake_path(GET source STEM family)
  file(READ ${source} text)
  if(NOT text MATCHES "MARQUET_KERNEL_TABLE\\(([A-Za-z0-9]+)\\)")
    message(FATAL_ERROR "${source} defines no MARQUET_KERNEL_TABLE")
  endif()
  if(NOT DEFINED sets_of_${family})
    set(sets_of_${family} scalar avx2 avx512 neon)
  endif()
  marquet_kernel_family(${family} ${CMAKE_MATCH_1} ${sets_of_${family}})
endforeach()

file(GLOB offers CONFIGURE_DEPENDS */offers.cpp)
list(TRANSFORM offers REPLACE "^.*/(.*)/offers\\.cpp$" "\\1_offers()")
list(JOIN offers ", " offers)
file(CONFIGURE OUTPUT offer_tables.cpp CONTENT "#include \"backends/cpu/common/lowerers.hpp\"
namespace marquet::cpu {
std::span<const Offer> ${offers};
std::vector<std::span<const Offer>> offer_tables() { return {${offers}}; }
}
")
target_sources(marquet_cpu PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/offer_tables.cpp)

# Without these flags, GCC moves a tile's sums between registers, or spills one, wherever two loops meet.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set(tiled microkernels/integer_gemm.isa.cpp)
  if(neon IN_LIST marquet_isas)
    list(APPEND tiled microkernels/gemm.isa.cpp microkernels/depthwise.isa.cpp)
  endif()
  set_property(SOURCE ${tiled} PROPERTY COMPILE_OPTIONS -fira-region=one -frename-registers -fno-schedule-insns)
endif()

# These leave it to the compiler to make vectors, which it does only if it may compute both sides of a selection.
set_property(SOURCE microkernels/typed.isa.cpp microkernels/conversion.isa.cpp microkernels/generation.isa.cpp
             PROPERTY COMPILE_OPTIONS -fno-trapping-math)

# The baseline lacks many operations on vectors of integers, and few machines have no more than it.
foreach(family ranking reduction scan)
  target_compile_options(marquet_${family}_scalar PRIVATE -Os)
endforeach()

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
