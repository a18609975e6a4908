marquet_header_library(cli11 CLI/CLI.hpp libcli11-dev)
marquet_linked_library(jpeg jpeglib.h libjpeg-dev)
marquet_linked_library(png png.h libpng-dev)
marquet_linked_library(exif libexif/exif-data.h libexif-dev)
marquet_linked_library(z zlib.h zlib1g-dev)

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

# The file readers and what they need, which ExecuteNetwork and the fuzzer link too.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
file(GLOB reader_sources CONFIGURE_DEPENDS files/*.cpp pictures/*.cpp columns.cpp json.cpp tensors.cpp terminal.cpp
  text.cpp)
list(REMOVE_ITEM sources ${reader_sources})
marquet_unite(reader_sources)
add_library(marquet_readers STATIC ${reader_sources} ${PROJECT_SOURCE_DIR}/src/formats/zip_archive.cpp)
target_include_directories(marquet_readers PUBLIC . ${PROJECT_BINARY_DIR}/headers/formats)
target_link_libraries(marquet_readers PUBLIC marquet_options marquet_formatting marquet_json marquet_protozero
  PRIVATE marquet_jpeg marquet_png marquet_exif marquet_minizip marquet_utf8proc marquet_z)
marquet_precompile(marquet_readers <filesystem> <text/fmt_core.hpp>)

marquet_unite(sources)
add_executable(marquet_cli ${sources} ${page_source})
set_target_properties(marquet_cli PROPERTIES OUTPUT_NAME marquet)
target_link_libraries(marquet_cli PRIVATE marquet_readers marquet marquet_cli11)
target_include_directories(marquet_cli PRIVATE ${PROJECT_SOURCE_DIR}/src/api/diagnostics)
marquet_precompile(marquet_cli <filesystem> <set> <text/fmt_core.hpp>)
marquet_install(marquet_cli)

# Only the pictures' code does enough work to repay the time that optimising them takes.
target_compile_options(marquet_readers PUBLIC $<$<NOT:$<CONFIG:Debug>>:-Og>)
list(FILTER reader_sources INCLUDE REGEX /cli/pictures/)
set_source_files_properties(${reader_sources} PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)

if(SKBUILD)
  # auditwheel copies these libraries into the wheel, so their licences go with them.
  set(licences ${SKBUILD_METADATA_DIR}/licenses)
  foreach(name jpeg png exif minizip re2 utf8proc)
    install(FILES /usr/share/doc/lib${name}-dev/copyright DESTINATION ${licences} RENAME lib${name}.txt
      COMPONENT runtime OPTIONAL)
  endforeach()
  install(FILES /usr/share/common-licenses/LGPL-2.1 DESTINATION ${licences} COMPONENT runtime OPTIONAL)
endif()
