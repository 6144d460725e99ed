file(GLOB sources CONFIGURE_DEPENDS *.cu)
add_back_end(cuda ${sources})
# A static runtime, so that the module needs only the driver, whichever CUDA torch was built with.
set_target_properties(cuda PROPERTIES CUDA_RUNTIME_LIBRARY Static CUDA_STANDARD 17
                                      CUDA_VISIBILITY_PRESET hidden)
target_link_options(cuda PRIVATE -Wl,--exclude-libs,ALL)
target_compile_options(cuda PRIVATE --extended-lambda --expt-relaxed-constexpr --fmad=false)
