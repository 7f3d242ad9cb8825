// SPDX-License-Identifier: MIT
/* The events that the rest of the daemon can raise on ids. */
#include <sys/socket.h>

#include "daemon/cm/cm.h"
#include "daemon/cm/id.h"
#include "support/check.h"

static struct cm_channel *channel;

static int open_channel(void **state)
{
	int ends[2];

	expect_ok(loop_init());
	expect_ok(cm_init());
	expect_ok(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
	expect_ok(channel_open(ends[0], ends[1], 1));
	channel = expect_created(channel_find(ends[0]));
	return 0;
}

static struct cm_id *id_on(int ifindex)
{
	struct cm_id *id = expect_created(id_create(RDMA_PS_TCP, 0));

	id->uid = (uintptr_t)id;
	id->ifindex = ifindex;
	id->src.family = AF_INET;
	channel_adopt(channel, id);
	expect_ok(port_claim(id));
	return id;
}

static void removal_replaces_earlier_events_and_comes_once(void **state)
{
	struct cm_id *unbound = id_on(0), *ids[] = { id_on(1), id_on(2) };

	expect_eq(cm_raise_addr_change(2), 1);
	expect_eq(cm_raise_addr_change(CM_EVERY_INTERFACE), 2);
	expect_eq(cm_raise_device_removal(), ARRAY_SIZE(ids));
	expect_eq(cm_raise_device_removal(), 0);
	expect_eq(cm_raise_addr_change(CM_EVERY_INTERFACE), 0);
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++) {
		expect_eq(ids[i]->service_id, 0);
		expect_eq(ids[i]->events_queued, 1);
		expect_eq(TAILQ_FIRST(&channel->events)->resp.event, CM_EVENT_DEVICE_REMOVAL);
		id_destroy(ids[i]);
	}
	expect_eq(event_fetch(channel), NULL);
	expect_true(unbound->service_id);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(removal_replaces_earlier_events_and_comes_once),
	};

	return cmocka_run_group_tests(tests, open_channel, NULL);
}
