/* SPDX-License-Identifier: MIT */
/* The commands of /dev/infiniband/rdma_cm. Each returns 0, or what command_refuse() returns. */
#ifndef UMBRA_DAEMON_CM_COMMAND_H
#define UMBRA_DAEMON_CM_COMMAND_H

#include "runtime/log.h"
#include "umbrad/cm/id.h"

/* In a path record, the two bits above a value say how to compare with it. */
#define PATH_VALUE_MASK 0x3f

struct command {
	const struct cm_request *in;
	union cm_response *out; /* zeroed */
	struct cm_channel *channel;
	struct cm_channel *old_channel; /* of a migration */
	struct cm_id *id; /* the one that the command names */
	struct cm_id *child; /* the one that a fetched request brings */
	char why[200];
};

int command_refuse(struct command *cmd, int err, const char *fmt, ...) UMBRA_PRINTF(3, 4);

/* The id's state does not allow the command: EINVAL. */
int command_refuse_state(struct command *cmd);

/* Copies an address from the command, which gives its exact @size or else 0. */
int command_address(struct command *cmd, union cm_addr *addr, const void *from, size_t size);

/* resolve.c */
int cm_bind_ip(struct command *cmd);
int cm_bind(struct command *cmd);
int cm_listen(struct command *cmd);
int cm_resolve_ip(struct command *cmd);
int cm_resolve_addr(struct command *cmd);
int cm_resolve_ib_service(struct command *cmd);
int cm_resolve_route(struct command *cmd);
int cm_set_option(struct command *cmd);

/* connect.c */
int cm_connect(struct command *cmd);
int cm_accept(struct command *cmd);
int cm_reject(struct command *cmd);
int cm_disconnect(struct command *cmd);
int cm_notify(struct command *cmd);

/* query.c */
int cm_query_route(struct command *cmd);
int cm_query(struct command *cmd);
int cm_init_qp_attr(struct command *cmd);

/* multicast.c */
int cm_join_ip_mcast(struct command *cmd);
int cm_join_mcast(struct command *cmd);
int cm_leave_mcast(struct command *cmd);
void mcg_count_event(struct cm_mcg_member *member);

#endif
