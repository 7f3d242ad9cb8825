// SPDX-License-Identifier: MIT
#include "umbrad/mad/membership.h"

#include <errno.h>
#include <stdlib.h>

#define MAX_MEMBERSHIPS 65536

static RB_HEAD(membership_tree, membership) memberships = RB_INITIALIZER(&memberships);
static unsigned int num_memberships;

static int compare_memberships(const struct membership *a, const struct membership *b)
{
	return umbra_compare(a->port->index, b->port->index) ?:
		       umbra_compare((uintptr_t)a->group, (uintptr_t)b->group);
}

RB_GENERATE_INTERNAL(membership_tree, membership, by_port, compare_memberships,
		     __attribute__((unused)) static)

struct membership *membership_find(const struct port *port, struct subnet_group *group)
{
	struct membership key = { .port = port, .group = group };

	return RB_FIND(membership_tree, &memberships, &key);
}

uint8_t membership_state(const struct membership *membership)
{
	uint8_t state = 0;

	for (unsigned int bit = 0; bit < JOIN_STATE_BITS; bit++)
		state |= !!membership->joins[bit] << bit;
	return state;
}

static void membership_destroy(struct membership *membership)
{
	RB_REMOVE(membership_tree, &memberships, membership);
	num_memberships--;
	subnet_group_leave(membership->group);
	free(membership);
}

static struct membership *membership_create(const struct port *port, const struct in6_addr *mgid,
					    const struct subnet_group_attr *attr)
{
	struct membership *membership =
		num_memberships < MAX_MEMBERSHIPS ? calloc(1, sizeof(*membership)) : NULL;

	if (!membership) {
		errno = ENOMEM;
		return NULL;
	}
	membership->port = port;
	membership->group = subnet_group_join(mgid, attr);
	if (!membership->group) {
		free(membership);
		return NULL;
	}
	RB_INSERT(membership_tree, &memberships, membership);
	num_memberships++;
	return membership;
}

struct membership *membership_join(const struct port *port, const struct in6_addr *mgid,
				   const struct subnet_group_attr *attr, uint8_t join_state)
{
	struct membership *membership = membership_find(port, subnet_group_find(mgid)) ?:
						membership_create(port, mgid, attr);

	for (unsigned int bit = 0; membership && bit < JOIN_STATE_BITS; bit++)
		membership->joins[bit] += join_state >> bit & 1;
	return membership;
}

void membership_leave(struct membership *membership, uint8_t join_state)
{
	for (unsigned int bit = 0; bit < JOIN_STATE_BITS; bit++)
		membership->joins[bit] -= membership->joins[bit] && (join_state >> bit & 1);
	if (!membership_state(membership))
		membership_destroy(membership);
}

static bool end_one_lost(struct port_event *event)
{
	struct membership key = { .port = event->port }, *membership;

	if (event->type != PORT_EVENT_DOWN && event->type != PORT_EVENT_DEVICE_REMOVED)
		return false;
	membership = RB_NFIND(membership_tree, &memberships, &key);
	if (!membership || membership->port != event->port)
		return false;
	membership_destroy(membership);
	return true;
}

void membership_init(void)
{
	static struct port_event_handler handler = { .handle = end_one_lost };

	port_register_event_handler(&handler);
}
