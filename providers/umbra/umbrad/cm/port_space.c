// SPDX-License-Identifier: MIT
/* The port spaces. Each host has its own, apart from those of TCP and UDP. */

#include "umbrad/cm/id.h"

/* Linux's default range. */
#define FIRST_EPHEMERAL 32768
#define NUM_EPHEMERAL 28232

/*
 * Programs count on a request taking longer than their server takes to listen, as it mostly does
 * with an adapter. One that has just closed its listener may have more to do before the next.
 */
#define LISTENER_WAIT_NS (NSEC_PER_SEC / 50)
#define PAUSE_NS (2 * NSEC_PER_SEC)

/* The latest ports on which a program has stopped listening. */
static struct {
	unsigned int host;
	uint32_t service_id;
	uint64_t until;
} pauses[64];

static RB_HEAD(port_tree, cm_id) holders = RB_INITIALIZER(&holders);

static int compare_ports(const struct cm_id *a, const struct cm_id *b)
{
	int order = umbra_compare(a->host, b->host);

	if (!order)
		order = umbra_compare(a->service_id, b->service_id);
	return order ? order : umbra_compare(a->handle, b->handle);
}

RB_GENERATE_INTERNAL(port_tree, cm_id, by_port, compare_ports, __attribute__((unused)) static)

static bool holds(const struct cm_id *id, unsigned int host, uint64_t service_id)
{
	return id && id->host == host && id->service_id == service_id;
}

/* The id with @service_id on @host that follows @id, or the first. */
static struct cm_id *next_holder(unsigned int host, uint64_t service_id, struct cm_id *id)
{
	struct cm_id key = { .host = host, .service_id = (uint32_t)service_id };

	id = id ? RB_NEXT(port_tree, &holders, id) : RB_NFIND(port_tree, &holders, &key);
	while (holds(id, host, service_id) && id_is_abandoned(id))
		id = RB_NEXT(port_tree, &holders, id);
	return holds(id, host, service_id) ? id : NULL;
}

static bool same_ip(const union cm_addr *addr, const struct in6_addr *ip)
{
	struct in6_addr own = addr_ip(addr);

	return IN6_ARE_ADDR_EQUAL(&own, ip);
}

static int check_port(const struct cm_id *id, uint32_t service_id, bool reuse)
{
	struct in6_addr ip = addr_ip(&id->src);
	struct cm_id *other = NULL;

	while ((other = next_holder(id->host, service_id, other))) {
		if (other == id || (reuse && other->reuse_addr))
			continue;
		if (id->af_only && other->af_only && id->src.family != other->src.family)
			continue;
		if (addr_is_any(&id->src) || addr_is_any(&other->src))
			return EADDRNOTAVAIL;
		if (same_ip(&other->src, &ip))
			return EADDRINUSE;
	}
	return 0;
}

/* An AF_IB address names its port space, as far as its mask goes. Returns 0 if none fits. */
static uint32_t first_service_id(const struct cm_id *id)
{
	static const uint16_t spaces[] = { RDMA_PS_IB, RDMA_PS_TCP, RDMA_PS_UDP };
	uint64_t mask = be64toh(id->src.ib.sid_mask) & ~(uint64_t)UINT16_MAX;

	if (id->src.family != AF_IB)
		return (uint32_t)id->port_space << SERVICE_PORT_BITS;
	for (size_t i = 0; i < ARRAY_SIZE(spaces); i++) {
		uint32_t first = (uint32_t)spaces[i] << SERVICE_PORT_BITS;

		if ((id->port_space == spaces[i] || id->port_space == RDMA_PS_IB) &&
		    !((be64toh(id->src.ib.sid) ^ first) & mask))
			return first;
	}
	return 0;
}

static int pick_port(unsigned int host, uint32_t first, uint16_t *port)
{
	static unsigned int turn;

	for (unsigned int i = 0; i < NUM_EPHEMERAL; i++) {
		*port = FIRST_EPHEMERAL + turn++ % NUM_EPHEMERAL;
		if (!next_holder(host, first | *port, NULL))
			return 0;
	}
	return EADDRNOTAVAIL;
}

int port_claim(struct cm_id *id, bool may_bind_service)
{
	uint32_t first = first_service_id(id);
	uint16_t port = addr_port(&id->src);
	int err;

	if (!first)
		return EPROTONOSUPPORT;
	if (port && port < IPPORT_RESERVED && !may_bind_service)
		return EACCES;
	err = port ? check_port(id, first | port, id->reuse_addr) :
		     pick_port(id->host, first, &port);
	if (err)
		return err;
	id->service_id = first | port;
	if (id->src.family == AF_IB)
		id->src.ib.sid = htobe64(first);
	addr_set_port(&id->src, port);
	RB_INSERT(port_tree, &holders, id);
	return 0;
}

void port_release(struct cm_id *id)
{
	if (id->service_id)
		RB_REMOVE(port_tree, &holders, id);
	id->service_id = 0;
}

int port_make_exclusive(struct cm_id *id)
{
	int err = id->reuse_addr ? check_port(id, id->service_id, false) : 0;

	if (!err)
		id->reuse_addr = false;
	return err;
}

static bool serves(const struct cm_id *id, const union cm_addr *dst, const struct in6_addr *gid)
{
	struct in6_addr ip;

	if (id->src.family == AF_IB)
		return addr_is_any(&id->src) || IN6_ARE_ADDR_EQUAL(&id->path.sgid, gid);
	if (!dst)
		return false;
	if (addr_is_any(&id->src))
		return !id->af_only || id->src.family == dst->family;
	ip = addr_ip(dst);
	return same_ip(&id->src, &ip);
}

struct cm_id *port_find_listener(unsigned int host, uint64_t service_id, const union cm_addr *dst,
				 const struct in6_addr *gid)
{
	struct cm_id *id = NULL;

	while ((id = next_holder(host, service_id, id)))
		if (id->state == ID_LISTEN && serves(id, dst, gid))
			break;
	return id;
}

bool port_has_listener(unsigned int host, uint64_t service_id)
{
	struct cm_id *id = NULL;

	while ((id = next_holder(host, service_id, id)))
		if (id->state == ID_LISTEN)
			return true;
	return false;
}

void port_note_pause(const struct cm_id *id)
{
	static unsigned int turn;

	pauses[turn].host = id->host;
	pauses[turn].service_id = id->service_id;
	pauses[turn].until = umbra_now() + PAUSE_NS;
	turn = (turn + 1) % ARRAY_SIZE(pauses);
}

uint64_t port_wait_deadline(unsigned int host, uint64_t service_id)
{
	uint64_t deadline = umbra_now() + LISTENER_WAIT_NS;

	for (size_t i = 0; i < ARRAY_SIZE(pauses); i++)
		if (pauses[i].host == host && pauses[i].service_id == service_id)
			deadline = max_u64(deadline, pauses[i].until);
	return deadline;
}
