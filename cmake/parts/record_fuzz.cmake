# Only with Clang, which has libFuzzer; `make fuzz-record` builds and runs it.
if(MEMTALLY_TESTS AND CMAKE_C_FLAGS MATCHES "fuzzer-no-link")
  add_executable(fuzz_record tests/fuzz/fuzz_record.c)
  target_link_libraries(fuzz_record memtally_core memtally_reporting -fsanitize=fuzzer)
endif()
