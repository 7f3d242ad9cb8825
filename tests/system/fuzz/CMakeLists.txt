# SPDX-License-Identifier: MIT

# umbra_add_fuzzer(NAME SOURCES file... [LIBRARIES library...] [RUNS count] [IN_FABRIC])
#
# The program fuzz_NAME, around the LLVMFuzzerTestOneInput() of its sources. In the tree that
# scripts/fuzz configures it is libFuzzer's. Anywhere else replay.c drives it, and it is a test that
# runs the files in inputs/NAME, if any, and then RUNS seeded inputs.
function(umbra_add_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "IN_FABRIC" "RUNS" "SOURCES;LIBRARIES")
  set(here ${PROJECT_SOURCE_DIR}/tests/system/fuzz)
  set(target fuzz_${name})

  add_executable(${target} ${arg_SOURCES} ${here}/fuzz.c)
  target_include_directories(${target} PRIVATE ${PROJECT_SOURCE_DIR}/tests
    ${PROJECT_SOURCE_DIR}/providers/umbra ${PROJECT_SOURCE_DIR}/include)
  target_link_libraries(${target} PRIVATE ${arg_LIBRARIES} Threads::Threads)
  if(UMBRA_SANITIZE MATCHES "fuzzer-no-link")
    target_link_options(${target} PRIVATE -fsanitize=fuzzer)
  else()
    target_sources(${target} PRIVATE ${here}/replay.c)
  endif()

  set(command $<TARGET_FILE:${target}>)
  if(arg_IN_FABRIC)
    list(PREPEND command ${UMBRA_TEST_SUPPORT}/in-fabric)
  endif()
  list(JOIN command "\n" lines)
  file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/fuzzers/${name} CONTENT "${lines}\n")

  if(NOT arg_RUNS)
    set(arg_RUNS 2000)
  endif()
  file(GLOB inputs CONFIGURE_DEPENDS ${here}/inputs/${name}/*)
  umbra_register_test(${target} fuzz ${command} -seed=1 -runs=${arg_RUNS} ${inputs})
endfunction()

umbra_add_fuzzer(control SOURCES control.c rig.c LIBRARIES umbrad-main RUNS 300)
umbra_add_fuzzer(cm_commands SOURCES cm_commands.c rig.c LIBRARIES umbrad-main RUNS 300)
umbra_add_fuzzer(mad SOURCES mad.c rig.c LIBRARIES umbrad-main RUNS 300)
umbra_add_fuzzer(rings SOURCES rings.c scribble.c LIBRARIES umbra-engine umbra-harness umbradv
  RUNS 300 IN_FABRIC)
umbra_add_fuzzer(cm SOURCES cm.c LIBRARIES umbrad-main)
umbra_add_fuzzer(wire SOURCES wire.c rig.c LIBRARIES umbrad-main)

umbra_add_test(fuzz_findings SOURCES findings.c LIBRARIES umbra-engine umbra-harness AS_NOBODY)
