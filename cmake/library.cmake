# libmemtally, static and shared, with its pkg-config and CMake package files.
include(CMakePackageConfigHelpers)

string(TOLOWER ${CMAKE_SYSTEM_NAME} platform)
file(GLOB library_sources CONFIGURE_DEPENDS
     src/api/*.c src/observer/*.c src/os/${platform}/*.c src/process/*.c src/record/*.c
     src/runs/*.c src/text/*.c)

# The static library must add under 100 KB to a program, so only the quick paths favour speed.
set(cold_sources ${library_sources})
list(FILTER cold_sources EXCLUDE REGEX "/src/(record/[^/]*|api/(track|totals|largest)|observer/spans)\\.c$")
set_source_files_properties(${cold_sources} PROPERTIES COMPILE_OPTIONS $<$<NOT:$<CONFIG:Debug>>:-Os>)

# For the program and the tests, which use its internals too.
add_library(memtally_core OBJECT ${library_sources})
target_compile_options(memtally_core PRIVATE -ffunction-sections -fdata-sections)

add_library(memtally SHARED ${library_sources})
set_target_properties(memtally PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0
                      EXPORT_COMPILE_COMMANDS OFF)
if(NOT APPLE)
  set_target_properties(memtally PROPERTIES INTERPROCEDURAL_OPTIMIZATION ON)
  # Fork handlers and other threads may still use the code after a dlclose.
  target_link_options(memtally PRIVATE LINKER:-z,nodelete LINKER:-z,defs)
endif()

# One object whose internal names are local, so that they cannot clash with a program's.
set(sealed_object ${PROJECT_BINARY_DIR}/memtally.o)
# Apple's linker makes them local by itself.
if(NOT APPLE)
  set(localize COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${sealed_object})
endif()
add_custom_command(
  OUTPUT ${sealed_object}
  COMMAND ${CMAKE_LINKER} -r -o ${sealed_object} $<TARGET_OBJECTS:memtally_core>
  ${localize}
  DEPENDS memtally_core $<TARGET_OBJECTS:memtally_core>
  COMMAND_EXPAND_LISTS)
add_library(memtally_static STATIC ${sealed_object})
set_target_properties(memtally_static PROPERTIES OUTPUT_NAME memtally LINKER_LANGUAGE C
                      ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)

if(NOT SKBUILD)
  set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/memtally)
  install(TARGETS memtally memtally_static EXPORT memtally
          INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
  install(FILES include/memtally.h TYPE INCLUDE)
  install(EXPORT memtally NAMESPACE memtally:: FILE memtallyConfig.cmake
          DESTINATION ${package_folder})
  write_basic_package_version_file(memtallyConfigVersion.cmake COMPATIBILITY SameMajorVersion)
  install(FILES ${PROJECT_BINARY_DIR}/memtallyConfigVersion.cmake DESTINATION ${package_folder})

  file(RELATIVE_PATH include_from_library ${CMAKE_INSTALL_FULL_LIBDIR}
       ${CMAKE_INSTALL_FULL_INCLUDEDIR})
  configure_file(cmake/memtally.pc.in memtally.pc @ONLY)
  install(FILES ${PROJECT_BINARY_DIR}/memtally.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()
