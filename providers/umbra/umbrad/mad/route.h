/* SPDX-License-Identifier: MIT */
/* A MAD on its way through the subnet, to whichever agent takes it at the other end. */
#ifndef UMBRA_DAEMON_MAD_ROUTE_H
#define UMBRA_DAEMON_MAD_ROUTE_H

#include "umbrad/mad/format.h"
#include "umbrad/mad/subnet.h"

struct mad_address {
	uint16_t slid; /* a node's */
	uint16_t dlid; /* any number */
	uint8_t sl;
	uint8_t pkey_index; /* the receiver's */
	bool has_grh; /* and with it the rest */
	uint8_t traffic_class;
	uint32_t flow_label;
};

struct mad_message {
	struct mad_address address;
	const struct mad *mad; /* has at least MAD_SIZE bytes, whatever @len */
	size_t len; /* MAD_SIZE, or that of a whole RMPP message */
};

/* Delivers or loses @message. A response may have arrived by the time that this returns. */
void mad_send(const struct mad_message *message);

/* Sends @mad back to where a request has come @from. */
void mad_respond(const struct mad_address *from, const struct mad *mad, size_t len);

/* Answers @request with itself and @status. */
void mad_refuse(const struct mad_message *request, uint16_t status);

#endif
