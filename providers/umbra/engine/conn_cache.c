// SPDX-License-Identifier: MIT
#include "engine/conn_cache.h"

#include "engine/datagram.h"

/* The SRQ that the request has drawn on, or zero. */
static uint32_t srq_of(const struct step *step)
{
	return step->guards[GUARD_SRQ].word ? shm_id_of(step->guards[GUARD_SRQ].value) : 0;
}

static bool open_receives(struct conn_cache *cache, const struct step *step)
{
	struct shm_qp *peer = cache->peer;
	uint32_t cq = peer->recv_cq;
	struct shm_srq *srq;

	cache->peer_client = peer->client;
	cache->peer_pd = cache->receive_pd = peer->pd;
	if (srq_of(step)) {
		if (!srq_open(step->view, srq_of(step), &cache->receives))
			return false;
		srq = cache->receives.shm;
		cache->srq_ident = step->guards[GUARD_SRQ].value;
		cache->srq_pi = srq->pi;
		cache->receive_pd = srq->pd;
		if (cache->type == IBV_QPT_XRC_SEND) {
			cache->peer_client = srq->client;
			cache->peer_pd = srq->pd;
			cq = srq->cq;
		}
	} else if (!wq_open(step->view, &peer->recv_wq, recv_wqe_stride(1), &cache->receives.wq)) {
		cache->receives.wq.entries = NULL;
	}
	if (!cq_open(step->view, cq, &cache->peer_cq))
		return false;
	cache->inline_max = cq_inline_max(&cache->peer_cq);
	cache->delivers_late = cache->peer_cq.shm->delivers_late;
	return true;
}

static bool has_ipv4_header(const struct cached_datagram *datagram)
{
	return datagram->path.framing == FRAMING_ROCE_V2 && gid_is_ipv4(datagram->sgid);
}

void conn_cache_build_header(struct cached_datagram *datagram, uint32_t bytes)
{
	datagram_build_header(datagram->header, &datagram->path, datagram->sgid, datagram->dgid,
			      datagram_payload(false, bytes));
	if (has_ipv4_header(datagram))
		datagram->short_header = grh_shorten(datagram->header);
	datagram->bytes = bytes;
}

static void note_address(struct conn_cache *cache, struct shm_fabric *fabric,
			 const struct request_msg *msg)
{
	struct cached_datagram *datagram = &cache->datagram;

	datagram->port = port_at(fabric, msg->from->port);
	datagram->port_revision = msg->port_revision;
	datagram->path = msg->wqe.path;
	datagram->qkey = msg->wqe.qkey;
	datagram->sgid = datagram_sgid(fabric, msg);
	datagram->dgid = datagram_dgid(&msg->wqe);
	datagram->bytes = UINT32_MAX;
	datagram->short_header.slid = request_slid(fabric, msg);
	datagram->wc_flags = datagram_wc_flags(msg->framing);
	cache->inline_max = has_ipv4_header(datagram) || msg->framing == FRAMING_IB_LOCAL ?
				    cq_inline_max(&cache->peer_cq) - sizeof(struct short_grh) :
				    0;
	cache->mtu = mtu_bytes(port_active_mtu(datagram->port));
}

static bool start_afresh(struct conn_cache *cache, const struct step *step,
			 const struct request_msg *msg, uint64_t state)
{
	struct shm_qp *qp = msg->from, *peer = step_responder(step);
	struct fabric_view *view = step->view;

	flow_turn_to(view->fabric, qp, peer->port);
	*cache = (struct conn_cache){
		.type = qp->type,
		.state = state,
		.generation = msg->from_generation,
		.peer = peer,
		.peer_state = step->guards[GUARD_RESPONDER].value,
		.peer_generation = msg->to_generation,
		.peer_serial = step->peer_serial,
		.retirements = view->retirements,
		.qpn = msg->from_qpn,
		.peer_qpn = msg->to_qpn,
		.mtu = mtu_bytes(qp->mtu),
		.pd = qp->pd,
	};
	/* Between different MTUs the engine's verdict depends on the length. */
	return (cache->type == IBV_QPT_UD || peer->mtu == qp->mtu) && open_receives(cache, step) &&
	       cache->peer_client != view->id &&
	       wq_open(view, &qp->send_wq, send_wqe_stride(1, 0), &cache->sq) &&
	       cq_open(view, qp->send_cq, &cache->cq);
}

static bool is_up_to_date(const struct conn_cache *cache, const struct step *step,
			  const struct request_msg *msg, uint64_t state)
{
	return cache->opcodes && cache->generation == msg->from_generation &&
	       cache->state == state && cache->peer_generation == msg->to_generation &&
	       cache->peer_state == step->guards[GUARD_RESPONDER].value &&
	       cache->receives.id == srq_of(step) &&
	       (!srq_of(step) || cache->srq_ident == step->guards[GUARD_SRQ].value) &&
	       cq_is_current(&cache->cq) && cq_is_current(&cache->peer_cq);
}

/* A UD or XRC QP that goes round many targets would pay for each change, and gain nothing. */
static bool stays_with_target(struct conn_cache *cache, const struct step *step,
			      const struct request_msg *msg)
{
	uint64_t last = cache->other_target;

	cache->other_target = (uint64_t)srq_of(step) << 32 | msg->to_qpn;
	return !cache->opcodes || cache->other_target == last ||
	       (cache->peer_qpn == msg->to_qpn && cache->receives.id == srq_of(step));
}

void conn_cache_learn(struct conn_cache *cache, struct step *step, const struct request_msg *msg,
		      uint64_t state)
{
	if (!step_responder(step) || qp_state(state) != IBV_QPS_RTS ||
	    (msg->from->type == IBV_QPT_UD && gid_is_multicast(datagram_dgid(&msg->wqe))))
		return;
	if (!is_up_to_date(cache, step, msg, state) &&
	    !(stays_with_target(cache, step, msg) && start_afresh(cache, step, msg, state)))
		return;
	/* The type in shared memory may have been damaged since, and ours says what the union holds. */
	if (!opcode_suits(msg->op, cache->type))
		return;
	cache->cuts = msg->slowpath_word & ~(SLOWPATH_ONE_CUT - 1);
	cache->source = cqe_source(msg->from_qpn, msg->sl);
	if (cache->type == IBV_QPT_UD)
		note_address(cache, step->view->fabric, msg);
	if (cache->receives.wq.entries || !msg->op->takes_recv)
		cache->opcodes |= 1u << msg->wqe.opcode;
}

static bool is_own(enum cached_key key)
{
	return key <= KEY_LOCAL_OTHER || key == KEY_SINK_FIRST || key == KEY_SINK_OTHER;
}

static struct mkey_use use_of(const struct conn_cache *cache, enum cached_key key,
			      struct wqe_sge sge)
{
	static const uint32_t rights[CACHED_KEYS] = {
		[KEY_SINK_FIRST] = IBV_ACCESS_LOCAL_WRITE,
		[KEY_SINK_OTHER] = IBV_ACCESS_LOCAL_WRITE,
		[KEY_STAGING] = IBV_ACCESS_LOCAL_WRITE,
		[KEY_RECEIVE] = IBV_ACCESS_LOCAL_WRITE,
		[KEY_WRITE] = IBV_ACCESS_REMOTE_WRITE,
		[KEY_READ] = IBV_ACCESS_REMOTE_READ,
	};
	bool is_rkey = key >= KEY_WRITE;

	return (struct mkey_use){
		.key = sge.lkey,
		.pd = is_own(key) ? cache->pd : (is_rkey ? cache->peer_pd : cache->receive_pd),
		.access = rights[key],
		.length = sge.length,
		.qpn = is_rkey ? cache->peer_qpn : 0,
		.iova = sge.addr,
	};
}

bool conn_cache_find_key(struct conn_cache *cache, struct fabric_view *view, enum cached_key key,
			 struct wqe_sge sge)
{
	struct mkey_memo *memo = &cache->keys[key];
	struct lone_memo found;
	struct mkey_use use;

	if (!mkey_memo_covers(memo, sge) || !mkey_memo_is_valid(memo)) {
		use = use_of(cache, key, sge);
		if (!mkey_memorize(view, &found, &use, is_own(key) ? view->id : cache->peer_client,
				   key == KEY_STAGING ? MEMO_STAGING : MEMO_ACCESS))
			return false;
		*memo = found.key;
		cache->is_direct[key] = found.direct;
		if (key == KEY_STAGING)
			mkey_note_cq(memo->entry, cache->peer_cq.id);
	}
	return mkey_memo_covers(memo, sge) && (cache->is_direct[key] || key == KEY_STAGING);
}

void conn_cache_forget_keys(struct conn_cache *cache, struct fabric_view *view)
{
	unsigned int count = cache->type == IBV_QPT_UD ? SEND_KEYS : CACHED_KEYS;

	for (unsigned int i = 0; i < count; i++)
		cache->keys[i].length = 0;
	cache->retirements = view->retirements;
}
