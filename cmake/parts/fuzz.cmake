# Only with Clang, which has libFuzzer; `make fuzz` builds and runs them.
if(MEMTALLY_TESTS AND CMAKE_C_FLAGS MATCHES "fuzzer-no-link")
  foreach(name record events)
    add_executable(fuzz_${name} tests/fuzz/fuzz_${name}.c)
    target_link_libraries(fuzz_${name} memtally_core memtally_reporting -fsanitize=fuzzer)
  endforeach()
endif()
