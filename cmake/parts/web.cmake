# Builds every style sheet and script in src/web into the program, where src/render/page.c finds
# them by name. That takes CMake alone, so that building needs no Node.
file(GLOB web_assets CONFIGURE_DEPENDS src/web/*.css src/web/*.js)
set(web_source ${PROJECT_BINARY_DIR}/generated/web_assets.c)
add_custom_command(
  OUTPUT ${web_source}
  COMMAND ${CMAKE_COMMAND} "-DFILES=${web_assets}" -DOUTPUT=${web_source}
          -P ${PROJECT_SOURCE_DIR}/cmake/embed.cmake
  DEPENDS ${web_assets} cmake/embed.cmake
  VERBATIM)
target_sources(memtally_reporting PRIVATE ${web_source})
