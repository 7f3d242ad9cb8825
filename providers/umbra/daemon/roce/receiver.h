/* SPDX-License-Identifier: MIT */
/* The responder's side of the wire: puts requests in order, and answers them. */
#ifndef UMBRA_DAEMON_ROCE_RECEIVER_H
#define UMBRA_DAEMON_ROCE_RECEIVER_H

#include "daemon/roce/flow.h"

void receiver_init(struct flow *flow);

/* The QP takes no more requests. What it has executed is still acknowledged. */
void receiver_stop(struct flow *flow);

/* Takes a request from the connected peer. */
void receiver_take(struct flow *flow, struct train *train);
void receiver_take_datagram(const struct train *train);

/* Sends the answers that are due. Returns whether it needs another turn. */
bool receiver_answer(struct flow *flow);

/*
 * A program that has its last message destroys its QP, though the ACK may have been lost. So for a
 * while the daemon acknowledges again what a destroyed QP had executed.
 */
void receiver_bequeath(const struct flow *flow);
void receiver_answer_for_the_dead(const struct train *train);

/* The rest is shared by receiver.c and replies.c. */

/* Forgets the message that is under way, and gives back its receive. */
void receiver_abandon(struct flow *flow);

/* Has the responder half execute @msg. */
enum outcome receiver_execute(struct step *step, struct request_msg *msg);

/* The responder half has refused the request at @psn, and put the QP in error. */
void receiver_refuse(struct flow *flow, uint32_t psn, enum ibv_wc_status status);

static inline bool reply_has_room(const struct flow *flow)
{
	return flow->receiver.num_replies < UMBRA_MAX_RD_ATOMIC;
}

/* Sends a reply, now or in a later turn. */
void reply_add(struct flow *flow, const struct reply *reply);

/* Replies again to a request that has been executed. */
void reply_repeat(struct flow *flow, const struct roce_packet *request);

#endif
