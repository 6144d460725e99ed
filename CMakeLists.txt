# Each back end is a Python module of its own, riconv_ext_native/<name>/kernels, so code compiled
# for one instruction set can never be linked into another's.
cmake_minimum_required(VERSION 3.26)
project(riconv_ext LANGUAGES CXX)

option(RICONV_EXT_CPU "Build the CPU back ends" ON)
option(RICONV_EXT_CUDA "Build the CUDA back end" OFF)
option(RICONV_EXT_EMULATOR "Build the CUDA sources for the tests' emulator" OFF)
option(RICONV_EXT_OPENMP "Share torch's OpenMP threads where the compiler can" ON)
option(RICONV_EXT_SANITIZE "Build with the address and undefined-behaviour sanitizers" OFF)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -m pybind11 --cmakedir OUTPUT_VARIABLE pybind11_DIR
                OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
find_package(pybind11 CONFIG REQUIRED)

include_directories(csrc)
# The compiler must not fuse multiplies and adds on its own: distances agree to the bit everywhere.
set(host_flags -Wall -Wno-missing-braces -Wno-psabi -ffp-contract=off -fno-math-errno)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${host_flags}>")
if(RICONV_EXT_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

add_library(bindings OBJECT csrc/bindings.cpp)
target_link_libraries(bindings PRIVATE pybind11::module)
target_compile_options(bindings PRIVATE -O2)

set(RICONV_EXT_OUTPUT ${CMAKE_BINARY_DIR}/riconv_ext_native CACHE PATH "Where the modules go")
configure_file(riconv_ext/version.py ${RICONV_EXT_OUTPUT}/__init__.py COPYONLY)

function(add_back_end name)
  Python_add_library(${name} MODULE WITH_SOABI ${ARGN} $<TARGET_OBJECTS:bindings>)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME kernels
                                           LIBRARY_OUTPUT_DIRECTORY ${RICONV_EXT_OUTPUT}/${name})
endfunction()

if(RICONV_EXT_CPU)
  add_subdirectory(csrc/cpu)
endif()
if(RICONV_EXT_CUDA)
  # nvcc ignores CXX. CUDAHOSTCXX still overrides this.
  if(DEFINED ENV{CXX} AND NOT CMAKE_CUDA_HOST_COMPILER AND NOT CMAKE_CXX_COMPILER_ARG1)
    set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
  endif()
  enable_language(CUDA)
  add_subdirectory(csrc/cuda)
endif()
if(RICONV_EXT_EMULATOR)
  add_subdirectory(tests/emulator)
endif()
