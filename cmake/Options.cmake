# Build options, and the compiler flags that every target shares.
option(BUILD_TESTING "Build the tests" ON)
option(ARX_WERROR "Treat compiler warnings as errors" OFF)
option(ARX_LIBFUZZER "Link the fuzzers with libFuzzer, as scripts/fuzz does" OFF)
set(ARX_CUDA AUTO CACHE STRING "Build the CUDA parts: ON, OFF, or AUTO (when nvcc is found)")
set(ARX_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined or thread")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE RelWithDebInfo CACHE STRING "Build type" FORCE)
endif()

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF) # so that the compile commands name the standard, which clang-tidy needs
set(CMAKE_CUDA_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# The build tree has the layout of an installation, so programs find the libraries alike in both.
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBDIR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_BINDIR})
file(RELATIVE_PATH ARX_BIN_TO_LIB ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_INSTALL_RPATH "$ORIGIN;$ORIGIN/${ARX_BIN_TO_LIB}")

include_directories(${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
add_compile_definitions(_GNU_SOURCE ARX_VERSION="${PROJECT_VERSION}")

set(host_flags -Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(ARX_WERROR)
  list(APPEND host_flags -Werror)
endif()
if(ARX_SANITIZE)
  list(APPEND host_flags -fsanitize=${ARX_SANITIZE} -fno-sanitize-recover=all -fno-omit-frame-pointer)
  list(APPEND host_flags -Wno-maybe-uninitialized) # GCC's false alarms in instrumented code
  add_link_options(-fsanitize=${ARX_SANITIZE})
  if(ARX_SANITIZE STREQUAL thread AND CMAKE_C_COMPILER_ID STREQUAL GNU)
    list(APPEND host_flags -Wno-tsan) # our fences pair with the GPU, which the sanitizer cannot see
  endif()
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${host_flags}>")

find_package(Threads REQUIRED)

set(ARX_HAVE_CUDA OFF)
if(ARX_CUDA STREQUAL AUTO)
  include(CheckLanguage)
  check_language(CUDA)
  if(CMAKE_CUDA_COMPILER)
    set(ARX_HAVE_CUDA ON)
  endif()
elseif(ARX_CUDA)
  set(ARX_HAVE_CUDA ON)
endif()
if(ARX_HAVE_CUDA)
  if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    # Machine code for Hopper and GB10, and PTX for every other GPU from Ampere on.
    set(CMAKE_CUDA_ARCHITECTURES 80-virtual 90-real 121-real)
  endif()
  enable_language(CXX)
  enable_language(CUDA)
  find_package(CUDAToolkit REQUIRED)
else()
  message(STATUS "Building without CUDA: the plugins and the arx command, but no kernels")
endif()
