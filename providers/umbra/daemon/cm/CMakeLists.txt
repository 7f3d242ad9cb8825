# SPDX-License-Identifier: MIT
set(sources addr.c channel.c command.c connect.c group.c id.c link.c local.c mad.c port.c
  query.c remote.c resolve.c show.c)
list(TRANSFORM sources PREPEND ${CMAKE_CURRENT_SOURCE_DIR}/)
target_sources(umbrad-core PRIVATE ${sources})
