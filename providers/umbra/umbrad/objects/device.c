// SPDX-License-Identifier: MIT
#include "umbrad/objects/device.h"

#include <stdio.h>
#include <stdlib.h>

#include "shm/port.h"

struct device_list all_devices = TAILQ_HEAD_INITIALIZER(all_devices);
struct port_list all_ports = TAILQ_HEAD_INITIALIZER(all_ports);

static TAILQ_HEAD(, port_event_handler) handlers = TAILQ_HEAD_INITIALIZER(handlers);

static struct host *hosts;
static unsigned int num_hosts;

static void add_port(struct device *device)
{
	struct shm_fabric *fabric = device->view->fabric;
	struct port *port = device->ports;

	device->num_ports = 1;
	port->device = device;
	port->index = device->index;
	port->num = UMBRA_PORT;
	port->address = host_address(&fabric->settings, device->host->index, device->num);
	port->shm = &fabric->ports[port->index];
	port->shm->num = port->num;
	port->shm->link_mtu = device_adapter(device)->active_mtu;
	port->shm->pkey = UMBRA_PKEY;
	port->shm->guid = device->shm->node_guid;
	memset(port->sysfs.leases, -1, sizeof(port->sysfs.leases));
	TAILQ_INSERT_TAIL(&all_ports, port, link);
}

static void add_device(struct host *host, struct fabric_view *view, const struct device_ops *ops,
		       uint64_t first_guid)
{
	struct device *device = &host->devices[host->num_devices];

	device->view = view;
	device->ops = ops;
	device->host = host;
	TAILQ_INIT(&device->clients);
	device->num = host->num_devices++;
	device->index = host->index * view->fabric->settings.num_devices + device->num;
	snprintf(device->name, sizeof(device->name), "%s%u", device_adapter(device)->device_prefix,
		 device->num);
	device->shm = &view->fabric->devices[device->index];
	*device->shm = (struct shm_device){ first_guid + (uint64_t)device->index * GUID_STEP,
					    device->index, 1 };
	TAILQ_INSERT_TAIL(&all_devices, device, link);
	add_port(device);
}

int hosts_init(struct fabric_view *view, const struct device_ops *ops, uint64_t node_guid)
{
	const struct fabric_settings *settings = &view->fabric->settings;

	hosts = calloc(settings->num_hosts, sizeof(*hosts));
	if (!hosts)
		return ENOMEM;
	for (; num_hosts < settings->num_hosts; num_hosts++) {
		struct host *host = &hosts[num_hosts];

		host->index = num_hosts;
		host->devices = calloc(settings->num_devices, sizeof(*host->devices));
		if (!host->devices)
			return ENOMEM;
		while (host->num_devices < settings->num_devices)
			add_device(host, view, ops, node_guid);
	}
	return 0;
}

struct host *host_find(unsigned int index)
{
	return index < num_hosts ? &hosts[index] : NULL;
}

struct device *device_find(unsigned int host, unsigned int num)
{
	return host < num_hosts && num < hosts[host].num_devices ? &hosts[host].devices[num] : NULL;
}

struct port *port_of_index(unsigned int index)
{
	struct device *device = device_find(index / hosts->num_devices, index % hosts->num_devices);

	return device ? device->ports : NULL;
}

unsigned int num_ports_in_fabric(void)
{
	return num_hosts * hosts->num_devices;
}

void port_register_event_handler(struct port_event_handler *handler)
{
	TAILQ_INSERT_TAIL(&handlers, handler, link);
}

bool port_event_step(struct port_event *event)
{
	struct port_event_handler *handler =
		event->last ? TAILQ_NEXT(event->last, link) : TAILQ_FIRST(&handlers);

	if (handler && !handler->handle(event)) {
		event->last = handler;
		event->cursor = 0;
	}
	return handler;
}

struct port_event *port_dispatch_event(struct port_event *event)
{
	while (port_event_step(event))
		continue;
	return event;
}
