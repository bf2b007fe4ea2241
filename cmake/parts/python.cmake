# The Python package. One binary serves every Python from 3.10 on.
if(NOT MEMTALLY_PYTHON)
  return()
endif()

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
set(python_package ${PROJECT_BINARY_DIR}/python/memtally)

file(GLOB python_sources CONFIGURE_DEPENDS bindings/python/src/*.c)
Python_add_library(memtally_python MODULE ${python_sources})
target_link_libraries(memtally_python PRIVATE memtally_capture)
target_compile_options(memtally_python PRIVATE -fno-plt)
set_target_properties(memtally_python PROPERTIES OUTPUT_NAME _memtally SUFFIX .abi3.so
                      LIBRARY_OUTPUT_DIRECTORY ${python_package} INSTALL_RPATH $ORIGIN/lib
                      INTERPROCEDURAL_OPTIMIZATION ON)

file(GLOB python_files CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR}/bindings/python/memtally
     bindings/python/memtally/*.py bindings/python/memtally/*.pyi bindings/python/memtally/py.typed)
foreach(file ${python_files})
  configure_file(bindings/python/memtally/${file} ${python_package}/${file} COPYONLY)
endforeach()

add_executable(memtally_launcher bindings/python/launcher.c)
set_target_properties(memtally_launcher PROPERTIES OUTPUT_NAME memtally
                      RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/launcher)

if(SKBUILD)
  install(TARGETS memtally_python LIBRARY DESTINATION memtally)
  install(TARGETS memtally_capture LIBRARY DESTINATION memtally/lib)
  install(TARGETS memtally_launcher DESTINATION ${SKBUILD_SCRIPTS_DIR})
endif()
