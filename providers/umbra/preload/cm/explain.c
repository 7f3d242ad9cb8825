// SPDX-License-Identifier: MIT
#include "preload/cm/explain.h"

#include <arpa/inet.h>
#include <errno.h>
#include <stdio.h>

#include "base/util.h"
#include "runtime/log.h"

static const char *const failures[] = {
	[CM_EVENT_ADDR_ERROR] = "ADDR_ERROR",	    [CM_EVENT_ROUTE_ERROR] = "ROUTE_ERROR",
	[CM_EVENT_CONNECT_ERROR] = "CONNECT_ERROR", [CM_EVENT_UNREACHABLE] = "UNREACHABLE",
	[CM_EVENT_REJECTED] = "REJECTED",	    [CM_EVENT_MULTICAST_ERROR] = "MULTICAST_ERROR",
};

/* A status above zero is InfiniBand's: a REJ's reason, or the status of a SIDR_REP. */
static const struct {
	enum cm_event_type type;
	int status;
	const char *text;
} causes[] = {
	{ CM_EVENT_REJECTED, 4, "the peer gave up waiting for an answer" },
	{ CM_EVENT_REJECTED, 6, "the peer no longer knows the connection" },
	{ CM_EVENT_REJECTED, 8, "nobody listens on that address and port" },
	{ CM_EVENT_REJECTED, 10, "the peer still has a connection to that QP" },
	{ CM_EVENT_REJECTED, 28, "the peer called rdma_reject(), destroyed its id or exited" },
	{ CM_EVENT_UNREACHABLE, 1, "nobody listens on that address and port" },
	{ CM_EVENT_UNREACHABLE, 2, "the peer called rdma_reject(), destroyed its id or exited" },
	{ CM_EVENT_UNREACHABLE, -ETIMEDOUT, "the peer did not answer in time" },
	{ CM_EVENT_ADDR_ERROR, -EHOSTUNREACH,
	  "the device has no way to that address; another machine needs `umbra run --wire ADDRESS` "
	  "on both sides, with ADDRESS as the source" },
};

static const char *cause_of(uint32_t type, int status)
{
	const char *text = status < 0 && status > INT16_MIN ? strerrordesc_np(-status) : NULL;

	for (size_t i = 0; i < ARRAY_SIZE(causes); i++)
		if (causes[i].type == type && causes[i].status == status)
			return causes[i].text;
	return text ? text : "the peer refused";
}

static void describe_peer(const struct cm_ahead *ahead, char *text, size_t room)
{
	const struct cm_answer *answer = &ahead->answers[0];
	char host[INET6_ADDRSTRLEN];
	union {
		struct sockaddr_in in;
		struct sockaddr_in6 in6;
	} peer;

	*text = '\0';
	memcpy(&peer, &answer->response.addr.dst_addr, sizeof(peer));
	if (ahead->present && answer->len && answer->option == RDMA_USER_CM_QUERY_ADDR &&
	    inet_ntop(peer.in.sin_family,
		      peer.in.sin_family == AF_INET ? (void *)&peer.in.sin_addr :
						      (void *)&peer.in6.sin6_addr,
		      host, sizeof(host)))
		snprintf(text, room, " for %s port %u", host, ntohs(peer.in.sin_port));
}

void cm_explain_event(const struct cm_reply *reply)
{
	const struct rdma_ucm_event_resp *event = &reply->response.event;
	char peer[INET6_ADDRSTRLEN + 20];

	if (event->event >= ARRAY_SIZE(failures) || !failures[event->event])
		return;
	describe_peer(&reply->ahead, peer, sizeof(peer));
	umbra_log(UMBRA_LOG_WARN, "rdma_cm id %u got %s with status %d%s: %s", event->id,
		  failures[event->event], (int)event->status, peer,
		  cause_of(event->event, (int)event->status));
	if (event->event == CM_EVENT_ADDR_ERROR && (int)event->status == -EHOSTUNREACH)
		umbra_hint(HINT_NO_WIRE, "rdma_resolve_addr%s: %s", peer,
			   cause_of(event->event, (int)event->status));
}
