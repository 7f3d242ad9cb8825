# SPDX-License-Identifier: MIT
foreach(topic atomic channel cq device error flush lifetime log mr post qp_state retry revoke
    syscall threads transfer)
  set(labels)
  if(topic STREQUAL threads)
    set(labels threads)
  endif()
  umbra_add_test(verbs_${topic} SOURCES ${topic}.c LIBRARIES umbra-harness LABELS ${labels}
    AS_NOBODY)
endforeach()

# The daemon starts under the filter too.
foreach(topic atomic error revoke transfer)
  umbra_register_test(verbs_${topic}_without_process_vm "" $<TARGET_FILE:deny-process-vm>
    ${UMBRA_TEST_SUPPORT}/in-fabric --nobody $<TARGET_FILE:verbs_${topic}>)
endforeach()
