// SPDX-License-Identifier: MIT
/* Areas do not overlap, so a tree that takes overlap for equality finds them. */
#include <search.h>
#include <stdlib.h>

#include "check/queues.h"

uint64_t areas_clock;

static void *trees[DIRECTIONS];

void forget_areas(void)
{
	memset(trees, 0, sizeof(trees));
}

static int compare(const void *a, const void *b)
{
	const struct area *first = a, *second = b;

	return (first->start >= second->end) - (first->end <= second->start);
}

struct area *area_find(enum direction way, uint64_t start, uint64_t end)
{
	struct area key = { .start = start, .end = end }, *first = NULL, **found;

	while (key.start < key.end && (found = tfind(&key, &trees[way], compare))) {
		first = *found;
		key.end = first->start;
	}
	return first;
}

static void area_free(enum direction way, struct area *area)
{
	tdelete(area, &trees[way], compare);
	free(area);
}

void areas_enter(enum direction way, const struct piece *piece)
{
	struct area *old, *area = check_must(malloc(sizeof(*area)));

	*area = (struct area){ piece->addr, piece->addr + piece->length, .users = 1 };
	while ((old = area_find(way, area->start, area->end))) {
		if (old->users) {
			area->start = min_u64(area->start, old->start);
			area->end = max_u64(area->end, old->end);
			area->users += old->users;
		}
		area_free(way, old);
	}
	check_must(tsearch(area, &trees[way], compare));
}

void areas_leave(enum direction way, const struct piece *piece)
{
	struct area *area = area_find(way, piece->addr, piece->addr + 1);

	area->users--;
	area->left_at = ++areas_clock;
	if (way == OUTWARD && !area->users)
		area_free(way, area);
}

bool areas_touched(const struct piece *piece, uint64_t since)
{
	uint64_t end = piece->addr + piece->length;

	for (struct area *area = area_find(INWARD, piece->addr, end); area;
	     area = area_find(INWARD, area->end, end))
		if (area->users || area->left_at > since)
			return true;
	return false;
}

void areas_drop(uint64_t start, uint64_t end)
{
	struct area *area;

	while ((area = area_find(INWARD, start, end))) {
		start = area->end;
		if (!area->users)
			area_free(INWARD, area);
	}
}
