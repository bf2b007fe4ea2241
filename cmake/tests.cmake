# tests/unit/*.c are cmocka programs that ctest runs. tests/programs/*.c are programs for pytest
# to run, and bench/*.c for the benchmark; those use the public library alone.
find_package(PkgConfig REQUIRED)
pkg_check_modules(cmocka REQUIRED IMPORTED_TARGET cmocka)

function(add_helper_program source folder)
  get_filename_component(name ${source} NAME_WE)
  set(target ${folder}_${name} PARENT_SCOPE)
  add_executable(${folder}_${name} ${source})
  set_target_properties(${folder}_${name} PROPERTIES OUTPUT_NAME ${name}
                        RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${folder})
endfunction()

file(GLOB sources CONFIGURE_DEPENDS tests/unit/test_*.c)
foreach(source ${sources})
  add_helper_program(${source} unit)
  target_link_libraries(${target} memtally_core $<TARGET_NAME_IF_EXISTS:memtally_reporting>
                        PkgConfig::cmocka m)
  add_test(NAME ${target} COMMAND ${target})
endforeach()

file(GLOB sources CONFIGURE_DEPENDS tests/programs/*.c)
foreach(source ${sources})
  add_helper_program(${source} programs)
  # One test runs hog as another user, who may not be able to reach the shared library.
  target_link_libraries(${target} $<IF:$<STREQUAL:${target},programs_hog>,memtally_static,memtally>)
endforeach()

file(GLOB sources CONFIGURE_DEPENDS bench/*.c)
foreach(source ${sources})
  add_helper_program(${source} bench)
  target_link_libraries(${target} memtally)
endforeach()
