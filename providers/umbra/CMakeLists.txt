# SPDX-License-Identifier: MIT
include_directories(${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
add_compile_definitions(UMBRA_VERSION="${PROJECT_VERSION}")
set(CMAKE_C_VISIBILITY_PRESET hidden)

# The data path crosses several files, and is a fifth faster when the compiler sees them as one.
include(CheckIPOSupported)
check_ipo_supported(RESULT lto LANGUAGES C)
if(lto AND CMAKE_C_COMPILER_ID STREQUAL "GNU" AND NOT UMBRA_SANITIZE)
  set(UMBRA_LTO -flto=auto -ffat-lto-objects -fno-tree-slp-vectorize)
endif()

foreach(part abi device dv check verbs daemon preload cli man kit completion)
  add_subdirectory(${part})
endforeach()
