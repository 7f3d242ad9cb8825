// SPDX-License-Identifier: MIT
#include "umbrad/inject/outage.h"

#include "shm/way.h"
#include "umbrad/objects/cq.h"
#include "umbrad/objects/qp.h"
#include "umbrad/port/counters.h"
#include "umbrad/port/sysfs.h"

void outage_set_port(struct port *port, bool down)
{
	if (down ? port->outages++ : --port->outages)
		return;
	port->shm->down = down;
	if (down)
		way_announce_cut(port->device->view->fabric);
	counters_add(port, COUNTER_LINK_DOWNED, down);
	sysfs_write_port_state(port);
	port_dispatch_event(
		&(struct port_event){ down ? PORT_EVENT_DOWN : PORT_EVENT_UP, .port = port });
}

void outage_remove(struct object *object)
{
	if (object->table == SHM_QP)
		qp_fail(to_qp(object), "the device was removed", false);
	else if (to_cq(object)->channel)
		events_end(to_cq(object)->channel);
}

void outage_set_device(struct device *device, bool removed)
{
	if (removed ? device->removals++ : --device->removals)
		return;
	if (removed) {
		sysfs_withdraw(device);
		return;
	}
	/* Without the kernel's indices, only a new GUID makes librdmacm open the device again. */
	device->shm->node_guid++;
	sysfs_publish_another(device);
	port_dispatch_event(&(struct port_event){ PORT_EVENT_DEVICE_BACK, .port = device->ports });
}
