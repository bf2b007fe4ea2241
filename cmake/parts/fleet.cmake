# What src/fleet needs. libcurl gives only its headers: the program loads it when a store needs it.
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
pkg_check_modules(fleet_libraries REQUIRED IMPORTED_TARGET sqlite3 zlib libprotobuf-c)
pkg_check_modules(libcurl REQUIRED libcurl>=7.66)
find_program(PROTOC_C protoc-c REQUIRED)

set(otlp_folder ${PROJECT_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${otlp_folder})
add_custom_command(
  OUTPUT ${otlp_folder}/otlp.pb-c.c ${otlp_folder}/otlp.pb-c.h
  COMMAND ${PROTOC_C} --c_out=${otlp_folder} -I${PROJECT_SOURCE_DIR}/src/fleet otlp.proto
  DEPENDS src/fleet/otlp.proto)
add_library(memtally_otlp STATIC ${otlp_folder}/otlp.pb-c.c)
set_target_properties(memtally_otlp PROPERTIES COMPILE_OPTIONS -w EXPORT_COMPILE_COMMANDS OFF)
target_include_directories(memtally_otlp SYSTEM PUBLIC ${otlp_folder} ${libcurl_INCLUDE_DIRS})
target_link_libraries(memtally_otlp PUBLIC PkgConfig::fleet_libraries)

# A later part defines the program's library.
cmake_language(DEFER CALL target_link_libraries memtally_reporting
               PUBLIC memtally_otlp Threads::Threads ${CMAKE_DL_LIBS})
