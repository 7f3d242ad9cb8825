# SPDX-License-Identifier: MIT
# All but main() is a library, so that tests can link it too.
file(GLOB sources CONFIGURE_DEPENDS *.c)
list(FILTER sources EXCLUDE REGEX "/main\\.c$")
add_library(umbrad-main STATIC ${sources})
target_link_libraries(umbrad-main PUBLIC umbrad-cm umbrad-mad)

add_executable(umbrad main.c)
target_link_libraries(umbrad PRIVATE umbrad-main)
set_target_properties(umbrad PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/${CMAKE_INSTALL_LIBEXECDIR}/umbra)
install(TARGETS umbrad RUNTIME DESTINATION ${CMAKE_INSTALL_LIBEXECDIR}/umbra)
