# The real .cu sources as C++, with this folder's headers in place of the toolkit's.
file(GLOB kernels CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/csrc/cuda/*.cu)
set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
add_back_end(emulator ${kernels} scheduler.cpp)
target_include_directories(emulator PRIVATE .)
target_compile_options(emulator PRIVATE -O1 -fno-strict-aliasing -fcf-protection=none
                                        -Wno-unknown-pragmas)
if(RICONV_EXT_SANITIZE AND CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  target_compile_options(emulator PRIVATE --param=asan-stack=0) # it cannot follow the fibres
endif()
