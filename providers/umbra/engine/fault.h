/* SPDX-License-Identifier: MIT */
/*
 * Injected faults, as the engine and the verbs meet them. Rules are looked at only while
 * faults_are_on(). Nothing is locked: rules are copied out, and counted with atomics.
 */
#ifndef UMBRA_ENGINE_FAULT_H
#define UMBRA_ENGINE_FAULT_H

#include "engine/request.h"
#include "shm/way.h"

static inline bool faults_are_on(struct fabric_view *view)
{
	return unlikely(load_relaxed(&view->fabric->slowpath_reasons) & SLOWPATH_FAULTS);
}

/* Which rules concern @client. Any id gives an entry. */
static inline struct shm_fault_client *fault_client(struct shm_fabric *fabric, uint32_t client)
{
	return &fabric->faults.clients[client % SHM_CLIENT_SLOTS];
}

/*
 * For the holder of the SQ lock, before @msg, which is at @pos, goes out. Returns STEP_OK, or that
 * it waits, is dropped or fails. A request is counted once, however often this is called.
 */
enum outcome fault_request(struct step *step, const struct request_msg *msg, uint32_t pos);

/* STEP_NO_ANSWER if the way from @msg's sender to its target in this fabric is cut. */
enum outcome fault_on_the_way(struct step *step, const struct request_msg *msg);

/*
 * Counts a registration, or a packet of QP @qpn, against the rules of @type among @rules. Returns
 * the id of one that hits it, with its @spec, or zero.
 */
uint32_t fault_draw(struct shm_fabric *fabric, enum fault_type type, uint64_t rules, uint32_t qpn,
		    struct fault_spec *spec);

/* responder_handle(), by a way that can be cut. If that is open, it sets msg->reached. */
static inline enum outcome request_deliver(struct step *step, struct request_msg *msg)
{
	enum outcome outcome;
	struct shm_qp *peer;

	/* Acquires from way_announce_cut(), or the fast path could learn a way that has been cut. */
	msg->slowpath_word = load_acquire(&step->view->fabric->slowpath_reasons);
	outcome = unlikely(msg->slowpath_word) ? fault_on_the_way(step, msg) : STEP_OK;
	if (unlikely(outcome))
		return outcome;
	outcome = responder_handle(step, msg);
	peer = step_responder(step);
	msg->reached = peer ? port_at(step->view->fabric, peer->port) : msg->to_port;
	return outcome;
}

#endif
