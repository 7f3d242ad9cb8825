/* SPDX-License-Identifier: MIT */
/* What the verbs of one kind of object need of the others. */
#ifndef UMBRA_VERBS_OBJECTS_OBJECTS_H
#define UMBRA_VERBS_OBJECTS_OBJECTS_H

#include "verbs/datapath/qp.h"

struct umbra_xrcd {
	struct ibv_xrcd ibv;
	uint32_t xrc_ref;
	unsigned int forks;
};

static inline struct umbra_xrcd *to_umbra_xrcd(struct ibv_xrcd *xrcd)
{
	return container_of(xrcd, struct umbra_xrcd, ibv);
}

/* For a call in @context that names @xrcd, which may be NULL. */
int umbra_check_xrcd(const char *verb, struct ibv_context *context, struct ibv_xrcd *xrcd);

/* For a call that makes an object in @ibpd, and in @context. */
int umbra_check_pd(const char *verb, struct ibv_context *context, struct ibv_pd *ibpd);

/* For a call in @context that names @cq as @name. */
int umbra_check_cq(const char *verb, struct ibv_context *context, struct ibv_cq *cq,
		   const char *name);

/* Refuses an address vector without a port, or without the GIDs that it needs. */
int umbra_check_address(struct umbra_context *ctx, const char *verb,
			const struct ibv_ah_attr *attr);

/*
 * For one that has passed that check: on RoCE, refuses a unicast destination that cannot be reached,
 * which can take a second, and replaces the hop limit with that of the route.
 */
int umbra_resolve_address(struct umbra_context *ctx, const char *verb, struct ibv_ah_attr *attr);

/* Leaves of a checked address vector what an adapter keeps on the port's link layer. */
void umbra_fit_address(struct umbra_context *ctx, struct ibv_ah_attr *attr);

/* Such a vector in the device's format. Without a GRH, @dgid gets that of the port with the DLID. */
struct wqe_path umbra_path_of(struct umbra_context *ctx, const struct ibv_ah_attr *attr,
			      union ibv_gid *dgid);

/* A pool as @cmd describes it. With @shared it is the application's, and has events. */
struct umbra_srq *umbra_srq_new(const char *verb, struct umbra_pd *pd, struct cmd_create_srq *cmd,
				bool shared);

/* Frees the provider's part, once the daemon has destroyed its own. */
void umbra_srq_free(struct umbra_srq *srq);

/* Empties the queues, drops their completions and leaves nothing at work on them. */
void umbra_qp_reset(struct umbra_qp *qp);

/* To ERR, and from SQE to RTS. @state is the QP's state word until now. */
void umbra_qp_fail(struct umbra_qp *qp, uint64_t state);
int umbra_qp_recover(struct umbra_qp *qp, uint64_t state);

/* The attributes of @mask that a QP of its type heeds: XRC's halves each ignore the other's. */
int umbra_qp_heeded_attrs(struct umbra_qp *qp, int mask);

/* Refuses the bits of a mask that no QP of the device takes. */
int umbra_qp_check_known_attrs(int mask);

/*
 * Checks a call to ibv_modify_qp() for a QP in state @from, in Linux's order, and leaves in @attr
 * what an adapter would keep. Its qp_state is then the next state, whatever @mask says.
 */
int umbra_qp_admit_attrs(struct umbra_qp *qp, struct ibv_qp_attr *attr, int mask,
			 enum ibv_qp_state from);

/* For a QP in error: a message that has no completion by now never gets one. */
void umbra_qp_settle_receives(struct umbra_qp *qp);

/* Logs the cause of an error event that the application has just got. */
void umbra_qp_explain_event(struct umbra_qp *qp, enum ibv_event_type event);

#endif
