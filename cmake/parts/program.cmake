# The memtally program. All but its commands is a library, which the unit tests link too.
find_package(PkgConfig REQUIRED)
pkg_check_modules(jansson REQUIRED IMPORTED_TARGET jansson)
pkg_check_modules(libdw REQUIRED IMPORTED_TARGET libdw)

file(GLOB reporting_sources CONFIGURE_DEPENDS
     src/reader/*.c src/analysis/*.c src/render/*.c src/watch/*.c src/fleet/*.c src/support/*.c)
add_library(memtally_reporting STATIC ${reporting_sources})
target_link_libraries(memtally_reporting PUBLIC PkgConfig::jansson PkgConfig::libdw m)

file(GLOB command_sources CONFIGURE_DEPENDS src/cli/*.c)
add_executable(memtally_program ${command_sources})
set_target_properties(memtally_program PROPERTIES OUTPUT_NAME memtally)
target_link_libraries(memtally_program PRIVATE memtally_core memtally_reporting)

if(SKBUILD)
  install(TARGETS memtally_program DESTINATION memtally/bin)
else()
  install(TARGETS memtally_program)
endif()
