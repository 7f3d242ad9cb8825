/* SPDX-License-Identifier: MIT */
/*
 * What the fast path remembers of a QP's last peer: which opcodes the engine has passed between the
 * two, where their queues are, and which keys it has permitted. All of it holds for as long as the
 * words that are noted here keep their values.
 */
#ifndef UMBRA_ENGINE_CONN_CACHE_H
#define UMBRA_ENGINE_CONN_CACHE_H

#include "engine/request.h"
#include "mem/memo.h"
#include "shm/grh.h"
#include "shm/srq.h"

enum cached_key {
	KEY_LOCAL_FIRST, /* of a request's first SGE */
	KEY_LOCAL_OTHER,
	KEY_STAGING, /* these two are of the peer's receives */
	KEY_RECEIVE,
	SEND_KEYS, /* a UD QP has no use for the rest */
	KEY_SINK_FIRST = SEND_KEYS, /* a read's own buffers, which need other rights */
	KEY_SINK_OTHER,
	KEY_WRITE, /* these two are rkeys */
	KEY_READ,
	CACHED_KEYS
};

/* Where a UD QP's last request went, and the header that it got. */
struct cached_datagram {
	struct shm_port *port;
	uint64_t port_revision;
	struct wqe_path path;
	uint32_t qkey;
	uint32_t bytes; /* of immediate and data, that the header announces; or UINT32_MAX */
	union ibv_gid sgid;
	union ibv_gid dgid;
	uint8_t header[GRH_BYTES];
	struct short_grh short_header;
	uint8_t wc_flags; /* that it adds to its CQE */
};

/* Private to one process, and used only by whoever may execute the SQ. Starts zeroed. */
struct conn_cache {
	uint32_t
		opcodes; /* a bit for each that the engine has passed; zero while nothing is cached */
	uint8_t type; /* enum ibv_qp_type */
	uint8_t inline_max; /* bytes that may travel in a CQE */
	bool delivers_late;
	uint64_t state;
	uint64_t generation;
	struct shm_qp *peer;
	uint64_t peer_state;
	uint64_t peer_generation;
	uint64_t cuts; /* the fabric's slowpath_reasons, less the reasons */
	uint64_t peer_serial;
	uint64_t retirements; /* the view's, for all of the keys */
	uint32_t qpn;
	uint32_t peer_qpn;
	uint32_t peer_client;
	uint32_t mtu;
	struct srq_map receives; /* its id is zero if they are the peer's own ring */
	uint64_t srq_ident;
	uint32_t srq_pi; /* a past value */
	uint32_t source; /* as the peer's CQEs have it */
	uint32_t peer_pd;
	uint32_t receive_pd;
	struct cq_target peer_cq;
	struct cq_target cq;
	bool is_direct[CACHED_KEYS];
	union {
		struct mkey_memo keys[CACHED_KEYS];
		struct { /* if the type is UD */
			struct mkey_memo send_keys[SEND_KEYS];
			struct cached_datagram datagram;
		};
	};
	struct wq_map sq;
	uint64_t other_target; /* of the last request, if that was not for the cached one */
	uint32_t retries; /* asked for while the peer had no receive */
	uint32_t pd;
};

/* For the holder of the SQ lock, after @msg has arrived by the slow path with its QP in @state. */
void conn_cache_learn(struct conn_cache *cache, struct step *step, const struct request_msg *msg,
		      uint64_t state);

/*
 * Makes the memo of @key good for @sge, if the engine permits that use. Returns whether it is, and
 * the bytes can be copied directly or, with KEY_STAGING, be left to the poller. Needs a step.
 */
bool conn_cache_find_key(struct conn_cache *cache, struct fabric_view *view, enum cached_key key,
			 struct wqe_sge sge) __attribute__((cold, noinline));

/* Makes the cached header announce @bytes of immediate and data. */
void conn_cache_build_header(struct cached_datagram *datagram, uint32_t bytes)
	__attribute__((noinline));

/* For when a memo has turned out to be stale. */
void conn_cache_forget_keys(struct conn_cache *cache, struct fabric_view *view)
	__attribute__((cold, noinline));

#endif
