# SPDX-License-Identifier: MIT
include(CMakePackageConfigHelpers)

find_path(BSD_TREE_INCLUDE_DIR bsd/sys/tree.h)
if(NOT BSD_TREE_INCLUDE_DIR)
  message(FATAL_ERROR "libfrmr needs <bsd/sys/tree.h>: install libbsd-dev or libbsd-devel")
endif()

add_library(frmr_objects OBJECT cache.c pools.c stack.c store.c tree.c)
target_include_directories(frmr_objects PRIVATE ${PROJECT_SOURCE_DIR}/include
  ${BSD_TREE_INCLUDE_DIR})

add_library(frmr SHARED $<TARGET_OBJECTS:frmr_objects>)
add_library(frmr_static STATIC $<TARGET_OBJECTS:frmr_objects>)
foreach(target frmr frmr_static)
  add_library(frmr::${target} ALIAS ${target})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME frmr)
  target_include_directories(${target} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
  target_link_libraries(${target} PRIVATE -pthread)
endforeach()

set(version_script ${CMAKE_CURRENT_SOURCE_DIR}/libfrmr.map)
set_target_properties(frmr PROPERTIES
  SOVERSION 1 VERSION 1.${PROJECT_VERSION} LINK_DEPENDS ${version_script})
target_link_options(frmr PRIVATE "LINKER:--version-script=${version_script}")

# Both descriptions find the files from where they lie themselves, so an installation can be moved.
file(RELATIVE_PATH pc_to_includedir
  ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_FULL_INCLUDEDIR})
configure_file(libfrmr.pc.in libfrmr.pc @ONLY)
write_basic_package_version_file(frmr-config-version.cmake COMPATIBILITY SameMajorVersion)

set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/frmr)
install(TARGETS frmr frmr_static EXPORT frmr)
install(EXPORT frmr NAMESPACE frmr:: FILE frmr-config.cmake DESTINATION ${package_dir})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/frmr-config-version.cmake DESTINATION ${package_dir})
install(FILES ${CMAKE_CURRENT_BINARY_DIR}/libfrmr.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/include/frmr TYPE INCLUDE)

# A page is installed under each name that its NAME section lists.
file(GLOB pages CONFIGURE_DEPENDS man/*.3)
foreach(page IN LISTS pages)
  file(STRINGS ${page} summary REGEX "^frmr_.* \\\\- " LIMIT_COUNT 1)
  string(REGEX MATCHALL "frmr_[a-z_]+" functions "${summary}")
  foreach(function IN LISTS functions)
    install(FILES ${page} DESTINATION ${CMAKE_INSTALL_MANDIR}/man3 RENAME ${function}.3)
  endforeach()
endforeach()
install(FILES man/frmr.7 DESTINATION ${CMAKE_INSTALL_MANDIR}/man7)
