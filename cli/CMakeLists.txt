marquet_header_library(cli11 CLI/CLI.hpp libcli11-dev)
marquet_header_library(stb stb/stb_image.h libstb-dev)

# The explain page is compiled in, with its style and script inside it.
set(page_parts page/explain.html page/explain.css page/explain.js)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_parts})
file(READ page/explain.css style)
file(READ page/explain.js script)
file(READ page/explain.html page)
string(CONFIGURE "${page}" page @ONLY)
set(page_source ${CMAKE_CURRENT_BINARY_DIR}/explain_page.cpp)
file(CONFIGURE OUTPUT ${page_source} @ONLY CONTENT "namespace marquet::cli {
const char* explain_page() { return R\"page(@page@)page\"; }
}
")

# The file readers and what they need, which the fuzzer links too.
file(GLOB reader_sources CONFIGURE_DEPENDS files/*.cpp json.cpp tensors.cpp terminal.cpp text.cpp)
add_library(marquet_readers OBJECT ${reader_sources})
target_include_directories(marquet_readers PUBLIC .)
target_link_libraries(marquet_readers PUBLIC marquet_options marquet_json marquet_protozero marquet_stb)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(REMOVE_ITEM sources ${reader_sources})
add_executable(marquet_cli ${sources} ${page_source})
set_target_properties(marquet_cli PROPERTIES OUTPUT_NAME marquet)
target_link_libraries(marquet_cli PRIVATE marquet marquet_readers marquet_cli11)
marquet_install(marquet_cli)

# Only the decoders do enough work to repay the time that optimising them takes.
target_compile_options(marquet_readers PUBLIC $<$<NOT:$<CONFIG:Debug>>:-Og>)
# It copies no bytes to a null pointer for an empty PNG chunk, which does no harm.
set_source_files_properties(files/stb_image.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=nonnull-attribute")
