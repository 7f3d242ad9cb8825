/* SPDX-License-Identifier: MIT */
/* Every node's performance management agent, which shows and resets the ports' counters. */
#ifndef UMBRA_DAEMON_MAD_PMA_H
#define UMBRA_DAEMON_MAD_PMA_H

#include "umbrad/mad/route.h"

/* Answers a Get or a Set that has reached its node, at once or when the counters have been summed. */
void pma_receive(const struct mad_message *request);

#endif
