# SPDX-License-Identifier: MIT
include_directories(${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/include)
add_compile_definitions(UMBRA_VERSION="${PROJECT_VERSION}")
set(CMAKE_C_VISIBILITY_PRESET hidden)

foreach(part abi device verbs daemon preload cli man)
  add_subdirectory(${part})
endforeach()
