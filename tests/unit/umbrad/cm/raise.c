// SPDX-License-Identifier: MIT
/* The events that the rest of the daemon can raise on ids. */
#include <sys/socket.h>
#include <unistd.h>

#include "base/sys.h"
#include "support/check.h"
#include "umbrad/cm/cm.h"
#include "umbrad/cm/id.h"

static struct cm_channel *channel;
static int ends[2];
static struct device device, other_device;
static struct port port = { .device = &device }, other_port = { .device = &other_device };

static int open_channel(void **state)
{
	expect_ok(loop_init());
	expect_ok(cm_init());
	expect_ok(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends));
	expect_ok(channel_open(ends[0], ends[1], 1, 0));
	channel = expect_created(channel_find(sys_socket_inode(ends[0])));
	return 0;
}

static struct cm_id *id_on(int ifindex)
{
	struct cm_id *id = expect_created(id_create(0, RDMA_PS_TCP, 0));

	id->uid = (uintptr_t)id;
	id->ifindex = ifindex;
	id->path.sport = &port;
	id->src.family = AF_INET;
	channel_adopt(channel, id);
	expect_ok(port_claim(id, false));
	return id;
}

static unsigned int ids_told(enum port_event_type type, int ifindex)
{
	return port_dispatch_event(&(struct port_event){ type, &port, .ifindex = ifindex })
		->num_ids;
}

static void an_id_on_another_device_hears_nothing(void **state)
{
	struct cm_id *id = id_on(1);

	id->path.sport = &other_port;
	expect_eq(ids_told(PORT_EVENT_ADDR_CHANGE, EVERY_INTERFACE), 0);
	expect_eq(ids_told(PORT_EVENT_DEVICE_REMOVED, EVERY_INTERFACE), 0);
	expect_true(id->service_id);
	id_destroy(id);
}

static void removal_replaces_earlier_events_and_comes_once(void **state)
{
	struct cm_id *unbound = id_on(0), *ids[] = { id_on(1), id_on(2) };

	expect_eq(ids_told(PORT_EVENT_ADDR_CHANGE, 2), 1);
	expect_eq(ids_told(PORT_EVENT_ADDR_CHANGE, EVERY_INTERFACE), 2);
	expect_eq(ids_told(PORT_EVENT_DEVICE_REMOVED, EVERY_INTERFACE), ARRAY_SIZE(ids));
	expect_eq(ids_told(PORT_EVENT_DEVICE_REMOVED, EVERY_INTERFACE), 0);
	expect_eq(ids_told(PORT_EVENT_ADDR_CHANGE, EVERY_INTERFACE), 0);
	for (size_t i = 0; i < ARRAY_SIZE(ids); i++) {
		expect_eq(ids[i]->service_id, 0);
		expect_eq(ids[i]->events_queued, 1);
		expect_eq(TAILQ_FIRST(&channel->events)->resp.event, CM_EVENT_DEVICE_REMOVAL);
		id_destroy(ids[i]);
	}
	expect_eq(event_fetch(channel), NULL);
	expect_true(unbound->service_id);
}

static void the_ports_of_a_closed_channel_are_free_before_its_ids_are_gone(void **state)
{
	struct cm_id *heir = expect_created(id_create(0, RDMA_PS_TCP, 0)), *last = NULL;
	uint32_t handle;

	for (unsigned int i = 0; i < 1000; i++)
		last = id_on(1);
	handle = last->handle;
	heir->src = last->src;
	expect_eq(port_claim(heir, false), EADDRNOTAVAIL);

	close(ends[0]);
	channel_reap();
	expect_true(id_find(handle));
	expect_ok(port_claim(heir, false));
	channel_reap_fully();
	expect_eq(id_find_from(0), heir);
	expect_eq(id_find_from(heir->handle + 1), NULL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(an_id_on_another_device_hears_nothing),
		cmocka_unit_test(removal_replaces_earlier_events_and_comes_once),
		cmocka_unit_test(the_ports_of_a_closed_channel_are_free_before_its_ids_are_gone),
	};

	return cmocka_run_group_tests(tests, open_channel, NULL);
}
