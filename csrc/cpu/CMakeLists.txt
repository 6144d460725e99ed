file(GLOB sources CONFIGURE_DEPENDS *.cpp)
find_package(Threads REQUIRED)
if(RICONV_EXT_OPENMP)
  find_package(OpenMP COMPONENTS CXX)
endif()

function(add_instruction_set name)
  add_back_end(${name} ${sources})
  target_compile_options(${name} PRIVATE ${ARGN})
  target_link_libraries(${name} PRIVATE Threads::Threads $<TARGET_NAME_IF_EXISTS:OpenMP::OpenMP_CXX>)
endfunction()

add_instruction_set(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  add_instruction_set(avx2 -march=haswell -mtune=skylake)
  # GCC 12 warns about its own AVX-512 header.
  add_instruction_set(avx512 -march=skylake-avx512 -mprefer-vector-width=512
                      $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-uninitialized>)
endif()
