cmake_minimum_required(VERSION 3.22)

file(STRINGS include/memtally.h version_line REGEX "define MEMTALLY_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(memtally VERSION ${version} LANGUAGES C)

option(MEMTALLY_LIBRARY_ONLY "Build libmemtally alone, which needs nothing but libc" OFF)
option(MEMTALLY_PYTHON "Build the Python package" OFF)
option(MEMTALLY_TESTS "Build the tests and benchmarks" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# The build tree mirrors an installation, so the program finds its libraries in the same way.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "Where libraries are installed")
include(GNUInstallDirs)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wconversion -Wstrict-prototypes -Wvla
                    -Wno-missing-field-initializers)
include_directories(include src)

include(cmake/library.cmake)
# Each part builds from its own file in cmake/parts.
if(NOT MEMTALLY_LIBRARY_ONLY)
  file(GLOB parts CONFIGURE_DEPENDS cmake/parts/*.cmake)
  foreach(part ${parts})
    include(${part})
  endforeach()
endif()
if(MEMTALLY_TESTS)
  enable_testing()
  include(cmake/tests.cmake)
endif()
