# SPDX-License-Identifier: MIT
# A sanitizer has nothing to add to these.
if(NOT UMBRA_SANITIZE)
  foreach(model arming biased_lock cmd_slot mailbox moderation move offer revocation ring slots
          srq turns)
    umbra_add_script_test(unit_models_${model} verify
      ARGS ${CMAKE_CURRENT_SOURCE_DIR}/${model}.pml)
  endforeach()
endif()
