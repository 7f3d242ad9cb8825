/* SPDX-License-Identifier: MIT */
/* What programs see when a port or a whole device fails. */
#ifndef UMBRA_DAEMON_INJECT_OUTAGE_H
#define UMBRA_DAEMON_INJECT_OUTAGE_H

#include "umbrad/objects/object.h"

/*
 * Each call that takes the port @down is undone by one that does not. Meanwhile nothing leaves or
 * reaches it, and other ports keep their speed.
 */
void outage_set_port(struct port *port, bool down);

/*
 * The same for a device. The caller follows a removal with PORT_EVENT_DEVICE_REMOVED, and then with
 * outage_remove() for its QPs and CQs, a context's QPs first.
 */
void outage_set_device(struct device *device, bool removed);
void outage_remove(struct object *object);

#endif
