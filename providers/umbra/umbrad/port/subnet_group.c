// SPDX-License-Identifier: MIT
#include "umbrad/port/subnet_group.h"

#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

#include "shm/port.h"

#define FIRST_MLID 0xc000
#define LAST_MLID 0xfffe

static RB_HEAD(group_tree, subnet_group) groups = RB_INITIALIZER(&groups);
static bool is_taken[LAST_MLID - FIRST_MLID + 1];

static int compare_groups(const struct subnet_group *a, const struct subnet_group *b)
{
	return memcmp(&a->mgid, &b->mgid, sizeof(a->mgid));
}

RB_GENERATE_INTERNAL(group_tree, subnet_group, by_mgid, compare_groups,
		     __attribute__((unused)) static)

struct subnet_group *subnet_group_find(const struct in6_addr *mgid)
{
	struct subnet_group key = { .mgid = *mgid };

	return RB_FIND(group_tree, &groups, &key);
}

struct subnet_group *subnet_group_next(struct subnet_group *group)
{
	return group ? RB_NEXT(group_tree, &groups, group) : RB_MIN(group_tree, &groups);
}

/* The signature, the subnet's prefix, and a number. */
static struct in6_addr unused_mgid(void)
{
	static uint32_t count;
	struct in6_addr mgid = { .s6_addr16 = { htons(MGID_LINK_LOCAL),
						htons(MGID_SIGNATURE_ASSIGNED),
						htons(LINK_LOCAL_PREFIX >> 48) } };

	do
		mgid.s6_addr32[3] = htonl(++count);
	while (subnet_group_find(&mgid));
	return mgid;
}

static struct subnet_group *group_create(const struct in6_addr *mgid,
					 const struct subnet_group_attr *attr)
{
	bool *place = memchr(is_taken, false, sizeof(is_taken));
	struct subnet_group *group = place ? calloc(1, sizeof(*group)) : NULL;

	if (!group) {
		errno = ENOMEM;
		return NULL;
	}
	*place = true;
	group->mgid = *mgid;
	group->attr = *attr;
	group->mlid = FIRST_MLID + (place - is_taken);
	RB_INSERT(group_tree, &groups, group);
	return group;
}

struct subnet_group *subnet_group_join(const struct in6_addr *mgid,
				       const struct subnet_group_attr *attr)
{
	const struct in6_addr name = IN6_IS_ADDR_UNSPECIFIED(mgid) ? unused_mgid() : *mgid;
	struct subnet_group *group;

	if (!IN6_IS_ADDR_MULTICAST(&name)) {
		errno = EINVAL;
		return NULL;
	}
	group = subnet_group_find(&name) ?: group_create(&name, attr);
	if (group)
		group->members++;
	return group;
}

void subnet_group_leave(struct subnet_group *group)
{
	if (!group || --group->members)
		return;
	is_taken[group->mlid - FIRST_MLID] = false;
	RB_REMOVE(group_tree, &groups, group);
	free(group);
}
