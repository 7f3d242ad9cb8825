// SPDX-License-Identifier: MIT
/*
 * What a reliable requester does about a silence. It probes for loss sooner than the QP's timeout
 * says, and counts the retries as time, as on the local path. The clock runs only while packets are
 * in flight, not while they wait for the window.
 */
#include "engine/retry.h"
#include "shm/reach.h"
#include "umbrad/inject/faults.h"
#include "umbrad/roce/req.h"
#include "umbrad/roce/segment.h"

#define LONGEST_INTERVAL_NS NSEC_PER_SEC
/* Either daemon can wait long for a processor. */
#define LEAST_PATIENCE_NS 100000000

void req_explain_silence(struct step *step, const struct wire_qp *wqp)
{
	struct shm_fabric *fabric = step->view->fabric;
	struct gid_text ours = gid_address_text(wqp->route.sgid);
	struct gid_text theirs = gid_address_text(wqp->route.dgid);
	const struct wire_socket *sock = wqp->sock;
	int err = sock && gid_equal(sock->refused_gid, wqp->route.dgid) ? sock->refused_err : 0;
	uint32_t fault = faults_blame(wqp->qpn, &wqp->route.dgid);
	struct reach_text why;

	if (fault)
		step_say(step, "%s is cut off: fault %u was injected", theirs.text, fault);
	else if (reach_lacks_wire(fabric, port_at(fabric, wqp->qp->port), wqp->route.sgid,
				  wqp->route.dgid, &why))
		step_say(step, "%s", why.text);
	else if (!sock)
		step_say(step, "%s cannot be reached from our GID, %s", theirs.text, ours.text);
	else if (err && wqp->mtu > mtu_bytes(sock->address.mtu))
		step_say(step, "the path MTU is %u, but the interface of %s carries only %u",
			 wqp->mtu, ours.text, mtu_bytes(sock->address.mtu));
	else if (err)
		step_say(step, "cannot send from %s to %s: %s", ours.text, theirs.text,
			 strerror(err));
	else if (wqp->req.peer_is_astray)
		step_say(step, "the peer, QP %#x at %s, expects PSN %#x, not %#x", wqp->dest_qpn,
			 theirs.text, wqp->req.stray_psn, wqp->req.acked & PSN_MASK);
	else
		step_say(step,
			 "there is no answer from QP %#x at %s: it is gone, in error or not "
			 "connected to this QP, or UDP port %u is cut off",
			 wqp->dest_qpn, theirs.text, ROCE_UDP_PORT);
}

/* Zero for no limit. */
static uint64_t patience_ns(const struct wire_qp *wqp)
{
	uint64_t patience = retry_patience_ns(wqp->qp);

	return patience == RETRY_FOREVER ? 0 : max_u64(patience, LEAST_PATIENCE_NS);
}

/* The time that one try may take. */
static uint64_t longest_interval(const struct wire_qp *wqp)
{
	uint64_t patience = patience_ns(wqp);

	return patience ? min_u64(patience / (wqp->qp->retry_cnt + 1), LONGEST_INTERVAL_NS) :
			  LONGEST_INTERVAL_NS;
}

/*
 * A host takes its packets in order. While it answers older ones, ours wait in its queue; and while
 * it answers none, one QP's probes tell as much as those of all.
 */
static bool suspects_loss(const struct wire_qp *wqp, uint64_t now)
{
	const struct wire_requester *req = &wqp->req;
	const struct remote_host *host = wqp->host;
	uint64_t silent_since = max_u64(host->last_answer, req->last_answer);

	if (req->tries || host->rtt.newest_answered > req->last_answer ||
	    now - silent_since >= longest_interval(wqp))
		return true;
	return now - silent_since >= rtt_probe_timeout(&host->rtt, now) &&
	       (host->last_probe <= host->last_answer || rtt_is_lossy(&host->rtt, now));
}

/* The peer may only be slow, so one packet goes again. Its answer tells whether the rest must. */
static enum outcome probe(struct step *step, struct wire_qp *wqp)
{
	struct wire_requester *req = &wqp->req;
	uint32_t index = req->acked - inflight_at(req, req->done)->psn;
	struct request_msg msg;
	enum outcome outcome = req_reload(step, wqp, req->done, &msg);

	if (!outcome)
		outcome = segment_send(step, wqp, &msg, index, 1, req->acked);
	if (outcome)
		return outcome;
	if (wqp->sock)
		wqp->sock->counters[WIRE_RESENT]++;
	req->probing = true;
	req->asked_alone = true;
	req->timed_at = 0;
	return STEP_OK;
}

enum outcome req_check_time(struct step *step, struct wire_qp *wqp)
{
	struct wire_requester *req = &wqp->req;
	uint64_t now = req->due ? umbra_now() : 0;

	if (!req->due || now < req->due)
		return req->paused ? STEP_BLOCKED : STEP_OK;
	req->due = 0;
	if (req->paused) {
		req->paused = false;
		return STEP_OK;
	}
	/* If it is this daemon that has stalled, the peer still gets its tries. */
	if (patience_ns(wqp) && now - req->last_answer >= patience_ns(wqp) &&
	    req->tries >= wqp->qp->retry_cnt) {
		req_explain_silence(step, wqp);
		return retry_give_up(step, wqp->qp, SQ_WAIT_ANSWER, patience_ns(wqp));
	}
	if (req->in_doubt) {
		req_rewind(req);
		return STEP_OK;
	}
	if (!suspects_loss(wqp, now))
		return STEP_OK;

	if (wqp->host->last_probe < req->last_answer)
		wqp->host->last_probe = now;
	req->tries++;
	/* The remote QP may be gone, which must not keep the window from the others. */
	req->written_off = req->next - req->acked;
	return wqp->qp->retry_cnt ? probe(step, wqp) : STEP_OK;
}

void req_keep_time(struct wire_qp *wqp)
{
	struct wire_requester *req = &wqp->req;

	if (!req->due && req->acked != req->next) {
		uint64_t patience = patience_ns(wqp);
		uint64_t now = umbra_now();
		/* Each wait is as long as all before it. */
		uint64_t interval =
			max_u64(rtt_probe_timeout(&wqp->host->rtt, now), now - req->last_answer);

		req->due = now + min_u64(interval, longest_interval(wqp));
		if (patience && now < req->last_answer + patience)
			req->due = min_u64(req->due, req->last_answer + patience);
	}
	if (req->due)
		wire_qp_wake_at(wqp, req->due);
}
