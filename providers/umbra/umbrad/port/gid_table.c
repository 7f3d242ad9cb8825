// SPDX-License-Identifier: MIT
#include "umbrad/port/gid_table.h"

#include "runtime/log.h"
#include "shm/port.h"
#include "umbrad/port/machine.h"
#include "umbrad/port/sysfs.h"

/* A port's next table. */
struct draft {
	const struct port *port;
	struct gid_table table;
	struct machine_address own;
	int width; /* entries of each address: one for each version of RoCE */
	int tail; /* the first index after those that the layout fixes */
};

static const struct wire_address *wires[UMBRA_MAX_WIRES];
static unsigned int num_wires;

void gid_table_add_wire(const struct wire_address *address)
{
	assert(num_wires < ARRAY_SIZE(wires));
	wires[num_wires++] = address;
}

static struct shm_fabric *fabric_of(const struct port *port)
{
	return port->device->view->fabric;
}

static int width_of(const struct port *port)
{
	return device_adapter(port->device)->gid_layout == GIDS_ROCE_V1_AND_V2 ? 2 : 1;
}

static int length_of(const struct port *port)
{
	return (int)device_adapter(port->device)->gid_tbl_len;
}

static int tail_of(const struct port *port)
{
	return (int)port_first_address_index(fabric_of(port)) + width_of(port);
}

unsigned int gid_table_wire_limit(const struct port *port)
{
	return (length_of(port) - tail_of(port)) / width_of(port);
}

/* Returns the first index of @ip from @start on, or -1. The unspecified address finds a free one. */
static int find(const struct gid_table *table, int start, const struct in6_addr *ip)
{
	for (int i = start; i < UMBRA_GID_TABLE_LEN; i++)
		if (IN6_ARE_ADDR_EQUAL(&table->entry[i].gid, ip))
			return i;
	return -1;
}

unsigned int gid_table_index(const struct port *port, const struct in6_addr *ip)
{
	const struct in6_addr own = netdev_map_ipv4(&port->address);
	int index = IN6_IS_ADDR_UNSPECIFIED(ip) ? -1 : find(&port->gids, 0, ip);

	if (index < 0)
		index = find(&port->gids, 0, &own);
	return index < 0 ? 0 : index + width_of(port) - 1;
}

static const struct wire_address *wire_with(const struct in6_addr *ip)
{
	for (unsigned int i = 0; i < num_wires; i++)
		if (gid_equal(wires[i]->gid, gid_of_ip(ip)))
			return wires[i];
	return NULL;
}

/* Whether @address of the machine's is for the draft's table, and not for another port's. */
static bool belongs(const struct draft *draft, const struct machine_address *address)
{
	const struct wire_address *wire = wire_with(&address->ip);

	if (port_with_own_address(fabric_of(draft->port), gid_of_ip(&address->ip)))
		return false;
	for (unsigned int i = 0; !wire && i < num_wires; i++)
		if (wires[i]->ifindex == address->ifindex)
			wire = wires[i];
	return wire ? wire->port == draft->port : !draft->port->index;
}

static void put(struct draft *draft, int index, const struct machine_address *address)
{
	struct gid_entry entry = { .gid = address->ip, .netdev = "lo" };

	machine_interface_name(address->ifindex, entry.netdev);
	for (int i = 1; i <= draft->width; i++) {
		entry.is_v2 = i == draft->width;
		draft->table.entry[index++] = entry;
	}
}

/* Returns false unless the address is in the tail now: at its @old index, or else at a free one. */
static bool place(struct draft *draft, const struct machine_address *address, bool old)
{
	int index;

	if (find(&draft->table, draft->tail, &address->ip) >= 0)
		return true;
	index = old ? find(&draft->port->gids, draft->tail, &address->ip) :
		      find(&draft->table, draft->tail, &in6addr_any);
	if (index < 0 || index >= length_of(draft->port) || index % draft->width ||
	    !IN6_IS_ADDR_UNSPECIFIED(&draft->table.entry[index].gid))
		return false;
	put(draft, index, address);
	return true;
}

/* Returns how many of the machine's addresses found no index. */
static unsigned int place_all(struct draft *draft, bool old)
{
	const struct machine_address *address;
	unsigned int left_out = 0;

	for (unsigned int i = 0; (address = machine_address_at(i)); i++)
		left_out += belongs(draft, address) && !place(draft, address, old);
	if (find(&draft->table, 0, &draft->own.ip) < 0)
		place(draft, &draft->own, old);
	return left_out;
}

/* In a full table, gives @address the place of the last one that the port can do without. */
static void insist(struct draft *draft, const struct machine_address *address)
{
	if (find(&draft->table, 0, &address->ip) >= 0)
		return;
	for (int i = length_of(draft->port) - draft->width; i >= draft->tail; i -= draft->width) {
		const struct in6_addr *ip = &draft->table.entry[i].gid;

		if (find(&draft->table, 0, ip) < i ||
		    (!wire_with(ip) && !IN6_ARE_ADDR_EQUAL(ip, &draft->own.ip))) {
			put(draft, i, address);
			return;
		}
	}
}

/* Returns false unless @wire is the draft's, and the machine has it at present. */
static bool is_present(const struct draft *draft, const struct wire_address *wire,
		       struct machine_address *address)
{
	address->ip = ip_of_gid(wire->gid);
	address->ifindex = wire->port == draft->port ? machine_interface_of(&address->ip) : 0;
	return address->ifindex;
}

/* How well a wire's @gid serves as the first address; 0 if the port's own is better. */
static int merit(const struct draft *draft, union ibv_gid gid)
{
	if (gid_is_ipv4(gid))
		return gid_is_loopback(gid) ? 1 : 3;
	/* The layouts of real adapters promise an IPv4 address there. */
	if (device_adapter(draft->port->device)->gid_layout != GIDS_ADDRESSES)
		return 0;
	return gid_is_loopback(gid) ? 0 : 2;
}

static struct machine_address first_address(const struct draft *draft)
{
	struct machine_address first = draft->own, address;
	int best = 0;

	for (unsigned int i = 0; i < num_wires; i++) {
		if (merit(draft, wires[i]->gid) > best && is_present(draft, wires[i], &address)) {
			best = merit(draft, wires[i]->gid);
			first = address;
		}
	}
	return first;
}

static void fill_tail(struct draft *draft)
{
	struct machine_address address;
	unsigned int left_out;

	place_all(draft, true);
	left_out = place_all(draft, false);
	insist(draft, &draft->own);
	for (unsigned int i = 0; i < num_wires; i++)
		if (is_present(draft, wires[i], &address))
			insist(draft, &address);
	if (left_out)
		umbra_log(UMBRA_LOG_WARN, "the GID table holds %d addresses; %u more get no GID",
			  length_of(draft->port) / draft->width, left_out);
}

static void fill(struct draft *draft)
{
	const struct port *port = draft->port;
	const union ibv_gid link_local = { .global = { htobe64(LINK_LOCAL_PREFIX),
						       htobe64(port->shm->guid) } };
	const int first_index = draft->tail - draft->width;
	const struct machine_address first = first_address(draft);

	if (adapter_is_infiniband(device_adapter(port->device))) {
		draft->table.entry[0].gid = ip_of_gid(link_local);
		return;
	}
	if (first_index)
		put(draft, 0, &(struct machine_address){ ip_of_gid(link_local), LOOPBACK_IFINDEX });
	put(draft, first_index, &first);
	if (!port->device->host->index)
		fill_tail(draft);
}

/* Returns whether any GID has changed. */
static bool share(struct port *port)
{
	uint32_t on_wire = 0;
	bool changed = false;

	/* From the end, so that the port's own address is in the tail before it leaves the head. */
	for (int i = UMBRA_GID_TABLE_LEN; i--;) {
		const struct gid_entry *entry = &port->gids.entry[i];

		changed |= !gid_equal(gid_of_ip(&entry->gid), gid_load(&port->shm->gids[i]));
		gid_store(&port->shm->gids[i], gid_of_ip(&entry->gid));
		on_wire |= (uint32_t)(wire_with(&entry->gid) != NULL) << i;
	}
	port->shm->wire_gids = on_wire;
	port->shm->revision += changed;
	return changed;
}

/*
 * A program can use any GID that it finds in the tree, and finds there any that it hears of. After
 * a failure to write the tree, the next call writes it even if nothing has changed.
 */
int gid_table_update(struct port *port)
{
	struct draft draft = {
		.port = port,
		.own = { netdev_map_ipv4(&port->address), LOOPBACK_IFINDEX },
		.width = width_of(port),
		.tail = tail_of(port),
	};
	bool is_written, changed;
	int err;

	fill(&draft);
	is_written = port->sysfs.has_gids && !memcmp(&draft.table, &port->gids, sizeof(port->gids));
	port->gids = draft.table;
	changed = share(port);
	err = is_written ? 0 : sysfs_write_gids(port);
	if (changed)
		port_dispatch_event(&(struct port_event){ PORT_EVENT_GID_CHANGE, .port = port });
	return err;
}
