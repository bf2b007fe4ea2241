# What `top` and `export` link, and the manual and completions that the program writes.
find_package(PkgConfig REQUIRED)
pkg_check_modules(ncursesw REQUIRED IMPORTED_TARGET ncursesw)
pkg_check_modules(protobuf_c REQUIRED IMPORTED_TARGET libprotobuf-c)
find_package(ZLIB REQUIRED)
find_program(PROTOC_C protoc-c REQUIRED)

set(generated ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${generated})
add_library(memtally_formats STATIC)
foreach(name pprof perfetto)
  add_custom_command(
    OUTPUT ${generated}/${name}.pb-c.c ${generated}/${name}.pb-c.h
    COMMAND ${PROTOC_C} --c_out=${generated} -I${PROJECT_SOURCE_DIR}/src/render ${name}.proto
    DEPENDS src/render/${name}.proto)
  target_sources(memtally_formats PRIVATE ${generated}/${name}.pb-c.c)
endforeach()
# Generated code is neither warned about nor linted.
set_target_properties(memtally_formats PROPERTIES COMPILE_OPTIONS -w EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(memtally_formats SYSTEM PUBLIC ${generated})
target_link_libraries(memtally_formats PUBLIC PkgConfig::protobuf_c)
target_link_libraries(memtally_reporting PUBLIC memtally_formats ZLIB::ZLIB)
target_link_libraries(memtally_program PRIVATE PkgConfig::ncursesw)

if(MEMTALLY_PYTHON)
  # As in a wheel, the package finds the program in a folder of its own.
  file(CREATE_LINK ../../bin ${python_package}/bin SYMBOLIC)
endif()

if(NOT CMAKE_CROSSCOMPILING)
  set(share ${PROJECT_BINARY_DIR}/share)
  set(share_files "")
  foreach(entry "man/man1/memtally.1;manual" "bash-completion/completions/memtally;completion;bash"
          "zsh/site-functions/_memtally;completion;zsh"
          "fish/vendor_completions.d/memtally.fish;completion;fish")
    list(POP_FRONT entry path)
    get_filename_component(folder ${share}/${path} DIRECTORY)
    file(MAKE_DIRECTORY ${folder})
    add_custom_command(OUTPUT ${share}/${path} COMMAND memtally_program ${entry} > ${share}/${path}
                       DEPENDS memtally_program)
    list(APPEND share_files ${share}/${path})
  endforeach()
  add_custom_target(memtally_manuals ALL DEPENDS ${share_files})
  if(SKBUILD)
    install(DIRECTORY ${share} DESTINATION ${SKBUILD_DATA_DIR})
  else()
    install(DIRECTORY ${share}/ TYPE DATA)
  endif()
endif()
