# SPDX-License-Identifier: MIT
add_executable(probe floors.c frmr.c probe.c tcp.c)
target_link_libraries(probe PRIVATE frmr Threads::Threads)

find_package(Python3 3.10 COMPONENTS Interpreter)
if(Python3_FOUND)
  umbra_register_test(bench_report "" ${Python3_EXECUTABLE} -B
    ${CMAKE_CURRENT_SOURCE_DIR}/test_report.py)
endif()
