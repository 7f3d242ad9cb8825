// SPDX-License-Identifier: MIT
#include "umbrad/inject/place.h"

#include "shm/way.h"

int place_check(struct request *req, const struct fault_place *place, struct host_range peers)
{
	unsigned int last_host = max_u64(place->hosts.last, peers.last);
	struct fault_place devices = { 0 };
	const struct host *first = host_find(0);

	if (last_host && !host_find(last_host - 1))
		return request_refuse(req, ENODEV, "the fabric has no host %u, but only %u",
				      last_host, num_ports_in_fabric() / first->num_devices);
	memcpy(devices.device, place->device, sizeof(devices.device));
	if (!place_size(&devices))
		return request_refuse(req, ENODEV, "no host has a device '%.*s'; the last is %s",
				      (int)sizeof(place->device), place->device,
				      first->devices[first->num_devices - 1].name);
	return 0;
}

static unsigned int host_number(const struct port *port)
{
	return port->device->host->index + 1;
}

bool place_has(const struct fault_place *place, const struct port *port)
{
	return (!place->hosts.first || host_range_has(place->hosts, host_number(port))) &&
	       (!*place->device ||
		!strncmp(place->device, port->device->name, sizeof(place->device)));
}

struct port *place_next(const struct fault_place *place, unsigned int *cursor)
{
	while (*cursor < num_ports_in_fabric()) {
		struct port *port = port_of_index((*cursor)++);

		if (place_has(place, port))
			return port;
	}
	return NULL;
}

unsigned int place_overlap(const struct fault_place *place, const struct fault_place *other)
{
	unsigned int count = 0, cursor = 0;
	struct port *port;

	while ((port = place_next(place, &cursor)))
		count += place_has(other, port);
	return count;
}

static bool is_far_end(const struct fault_spec *spec, const struct port *port)
{
	if (spec->peer_hosts.first)
		return host_range_has(spec->peer_hosts, host_number(port));
	if (spec->type == FAULT_PARTITION && !fault_has_peer(spec))
		return !host_range_has(spec->place.hosts, host_number(port));
	return true;
}

/* Only the daemon writes these masks. */
static void put_bit(_Atomic uint64_t *mask, uint64_t bit, bool on)
{
	store_relaxed(mask, (load_relaxed(mask) & ~bit) | (on ? bit : 0));
}

void place_publish(struct shm_fabric *fabric, const struct fault_spec *spec, uint64_t bit)
{
	struct port *port;

	TAILQ_FOREACH(port, &all_ports, link) {
		struct shm_fault_port *shm = fault_port(fabric, port->shm);

		put_bit(&shm->near_end_of, bit, place_has(&spec->place, port));
		put_bit(&shm->far_end_of, bit, is_far_end(spec, port));
	}
	put_bit(&fault_port(fabric, NULL)->far_end_of, bit, !spec->peer_hosts.first);
}
