/* SPDX-License-Identifier: MIT */
/*
 * Programs' agents, as in Linux's MAD layer: which requests each one takes, and which responses it
 * waits for. A function that takes @req is its handler's, and returns as that does.
 */
#ifndef UMBRA_DAEMON_MAD_AGENT_H
#define UMBRA_DAEMON_MAD_AGENT_H

#include "umbrad/core/conn.h"
#include "umbrad/mad/inbox.h"
#include "umbrad/mad/route.h"

struct agent;

/* Makes the agent that @reg describes, with the id that it has. */
int agent_create(struct request *req, struct port *port, struct mad_inbox *inbox,
		 const struct ib_user_mad_reg_req2 *reg, struct agent **agent);

/* What it waits for is forgotten. What is in its inbox stays. */
void agent_destroy(struct agent *agent);

/* Sends the @len bytes at @mad where @header says. Both are unchecked. */
int agent_send(struct request *req, struct agent *agent, const struct ib_user_mad_hdr *header,
	       const void *mad, size_t len);

/* Gives @message to the agent of @port that it is for. Returns false if there is none. */
bool agent_receive(struct port *port, const struct mad_message *message);

#endif
