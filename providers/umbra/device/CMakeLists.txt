# SPDX-License-Identifier: MIT

# What every part shares. It needs only libc.
add_library(umbra-common STATIC ctrl.c fabric.c launch.c log.c message.c)
target_include_directories(umbra-common PUBLIC ${CMAKE_CURRENT_SOURCE_DIR}/..)
