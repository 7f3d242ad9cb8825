/* SPDX-License-Identifier: MIT */
/* The messages of InfiniBand's connection manager (IBA, chapter 12), and what carries them. */
#ifndef UMBRA_DAEMON_CM_TRANSPORT_H
#define UMBRA_DAEMON_CM_TRANSPORT_H

#include <infiniband/verbs.h>
#include <netinet/in.h>
#include <stdbool.h>
#include <stdint.h>

enum cm_kind {
	CM_REQ,
	CM_REP,
	CM_RTU,
	CM_REJ,
	CM_MRA,
	CM_DREQ,
	CM_DREP,
	CM_SIDR_REQ,
	CM_SIDR_REP,
	CM_KINDS,
};

/* Reasons in a REJ. */
enum {
	CM_REJ_TIMEOUT = 4,
	CM_REJ_INVALID_COMM_ID = 6,
	CM_REJ_INVALID_SERVICE_ID = 8,
	CM_REJ_STALE_CONNECTION = 10,
	CM_REJ_INVALID_MTU = 26,
	CM_REJ_CONSUMER = 28,
	CM_REJ_VENDOR_OPTION = 35,
};

/* Statuses in a SIDR_REP. */
enum {
	CM_SIDR_SUCCESS,
	CM_SIDR_UNSUPPORTED,
	CM_SIDR_REJECT,
};

#define CM_MAX_PRIVATE_DATA 224
#define CM_HOP_LIMIT 64

struct port;

/* The way from this end to the other. On RoCE a GID is an IPv6 address, or a mapped IPv4 one. */
struct cm_path {
	const struct cm_transport *transport;
	struct port *sport;
	struct port *dport; /* NULL unless the other end is a port of this fabric */
	struct in6_addr sgid, dgid;
	uint16_t slid, dlid; /* these five are zero on RoCE */
	uint8_t sl;
	uint8_t pkey_index; /* all ports have the same table */
	uint8_t rate; /* enum ibv_rate */
	uint32_t scope; /* for route(): the interface of a link-local destination, or 0 */
	uint32_t flow_label;
	uint8_t mtu; /* enum ibv_mtu */
	uint8_t traffic_class;
	uint8_t hop_limit;
	uint8_t ack_timeout; /* one more than the packet life time; a REQ adds its sender's delay */
};

/* What each end offers in a REQ or a REP, as that end sees it. */
struct cm_offer {
	uint32_t qpn; /* also in a SIDR_REP; in a DREQ, the receiver's */
	uint32_t psn; /* the first that this end expects */
	uint8_t responder_resources;
	uint8_t initiator_depth;
	uint8_t retry_count; /* REQ only: for both ends */
	uint8_t rnr_retry_count; /* for the other end */
	bool flow_control;
	bool srq;
	uint8_t ack_delay; /* REP only: how long its device may take to acknowledge */
	uint32_t ece_vendor; /* enhanced connection establishment: an OUI, and its options */
	uint32_t ece_options;
};

/* In host order. Times are exponents: 4.096 us * 2^n. */
struct cm_msg {
	enum cm_kind kind;
	uint64_t transaction; /* an answer repeats that of its question */
	uint32_t sender_id; /* communication IDs; a SIDR_REP has only the receiver's */
	uint32_t receiver_id; /* 0 while it is unknown */
	uint64_t service_id; /* REQ, SIDR_REQ, SIDR_REP */
	struct cm_offer offer;
	uint32_t qkey; /* SIDR_REP */
	uint16_t status; /* REJ, SIDR_REP */
	uint8_t qp_type; /* REQ, REP, SIDR_REQ: the passive end's enum ibv_qp_type */
	uint8_t subject; /* REJ, MRA: the kind that is answered, or CM_KINDS */
	uint8_t service_timeout; /* MRA */
	uint8_t private_data[CM_MAX_PRIVATE_DATA];
};

struct cm_transport {
	bool remote; /* its peers are not trusted */
	uint8_t response_timeout;
	uint8_t longest_timeout; /* each repetition doubles the wait, up to this */
	uint8_t retries;

	/*
	 * Finds the way to @dst. @src is an address of @host, or is unspecified and gets one. Sets
	 * the ends, the MTU and the hop limit in @path; its source port also on failure, if it has
	 * chosen one. Returns ENOENT to leave @dst to the next transport, ENXIO if the source has no
	 * way there, and EINPROGRESS while @dst has not answered on its link; or else 0 or the
	 * system's errno.
	 */
	int (*route)(unsigned int host, struct in6_addr *src, const struct in6_addr *dst,
		     struct cm_path *path);

	/* May lose, repeat or reorder messages, but never calls cm_receive() before it returns. */
	void (*send)(const struct cm_path *path, const struct cm_msg *msg);
};

/* Delivers to this daemon. */
extern const struct cm_transport cm_local_transport;

/* Delivers to other hosts, from the addresses that are on the wire. */
extern const struct cm_transport cm_remote_transport;
void cm_remote_init(void);

/* @path leads back to the sender. Only for a request does more than its ends matter. */
void cm_receive(const struct cm_path *path, const struct cm_msg *msg);

/* How much private data a message of @kind has room for. */
uint8_t cm_private_data_len(enum cm_kind kind);

#endif
