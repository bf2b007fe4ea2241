# The library that `memtally run` preloads: libmemtally plus the hooks, on libc alone.
file(GLOB capture_sources CONFIGURE_DEPENDS src/capture/*.c src/capture/*/*.c)
add_library(memtally_capture SHARED ${library_sources} ${capture_sources})
set_target_properties(memtally_capture PROPERTIES OUTPUT_NAME memtally-capture
                      INTERPROCEDURAL_OPTIMIZATION ON)
# C++ exceptions and thread cancellation unwind through the hooks.
target_compile_options(memtally_capture PRIVATE -fasynchronous-unwind-tables -fno-plt
                       -ftls-model=initial-exec -fno-tree-slp-vectorize)
# A private unwinder, since loading the system's libgcc_s would displace a program's own.
target_link_options(memtally_capture PRIVATE -static-libgcc LINKER:-z,nodelete LINKER:-z,defs
                    LINKER:-z,now LINKER:--exclude-libs,ALL)
set_source_files_properties(src/capture/loader/dlsym.c PROPERTIES COMPILE_OPTIONS -fno-lto)
if(NOT SKBUILD)
  install(TARGETS memtally_capture LIBRARY DESTINATION lib)
endif()
