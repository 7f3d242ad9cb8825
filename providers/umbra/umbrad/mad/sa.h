/* SPDX-License-Identifier: MIT */
/* The subnet administrator, on the switch at SM_LID. It answers queries, joins and leaves. */
#ifndef UMBRA_DAEMON_MAD_SA_H
#define UMBRA_DAEMON_MAD_SA_H

#include "umbrad/mad/route.h"

/* Answers a request at once. */
void sa_receive(const struct mad_message *request);

#endif
