// SPDX-License-Identifier: MIT
#include "umbrad/inject/strike.h"

#include "shm/way.h"
#include "umbrad/inject/outage.h"
#include "umbrad/inject/place.h"

static struct shm_fault_port *faults_of(const struct port *port)
{
	return fault_port(port->device->view->fabric, port->shm);
}

static void take_port(struct strike *strike, struct port *port)
{
	const struct fault_spec *spec = strike->spec;

	if (fault_downs_ports(spec->type))
		outage_set_port(port, true);
	if (fault_removes_devices(spec->type)) {
		outage_set_device(port->device, true);
		strike->event = (struct port_event){ PORT_EVENT_DEVICE_REMOVED, .port = port };
	}
	if (spec->type == FAULT_ADDR_CHANGE)
		strike->event = (struct port_event){ PORT_EVENT_ADDR_CHANGE, port,
						     .ifindex = (int)spec->ifindex };
}

/* The way is open before anyone hears so. */
static void return_port(struct strike *strike, struct port *port)
{
	faults_of(port)->silenced_by &= ~strike->bit;
	if (fault_downs_ports(strike->spec->type))
		outage_set_port(port, false);
	if (fault_removes_devices(strike->spec->type))
		outage_set_device(port->device, false);
}

static void finish_event(struct strike *strike)
{
	struct port_event event = strike->event;

	strike->num_contexts += event.num_contexts;
	strike->num_ids += event.num_ids;
	strike->event = (struct port_event){ 0 };
	if (event.type == PORT_EVENT_DEVICE_REMOVED && strike->spec->type == FAULT_POWER_OFF)
		strike->event = (struct port_event){ PORT_EVENT_POWER_LOST, .port = event.port };
}

static void hit_object(struct walk *walk, struct object *object)
{
	struct strike *strike = container_of(walk, struct strike, walk);

	if (!place_has(&strike->spec->place, object->device->ports))
		return;
	if (strike->spec->type == FAULT_QP_ERROR)
		strike->hit_qp(strike, to_qp(object));
	else
		outage_remove(object);
}

static void begin_walk(struct strike *strike)
{
	uint32_t type = strike->spec->type;

	strike->has_walked = true;
	if (type != FAULT_QP_ERROR && !fault_removes_devices(type))
		return;
	strike->walk = (struct walk){
		.tables = WALK_TABLE(SHM_QP) | (type == FAULT_QP_ERROR ? 0 : WALK_TABLE(SHM_CQ)),
		.visit = hit_object,
	};
	walk_begin(&strike->walk, NULL);
}

/*
 * Events come before flushes, so that a program which meets one can learn the cause. Ports come back
 * last, so that nothing is hit which was made afterwards.
 */
static bool step(struct job *job)
{
	struct strike *strike = container_of(job, struct strike, job);
	const struct fault_place *place = &strike->spec->place;
	struct port *port;

	if (strike->event.port) {
		if (!port_event_step(&strike->event))
			finish_event(strike);
		return true;
	}
	port = place_next(place, &strike->next_taken);
	if (port) {
		take_port(strike, port);
		return true;
	}
	if (!strike->has_walked)
		begin_walk(strike);
	if (walk_step(&strike->walk))
		return true;
	port = strike->is_over ? place_next(place, &strike->next_returned) : NULL;
	if (port)
		return_port(strike, port);
	return port;
}

static void finish(struct job *job)
{
	struct strike *strike = container_of(job, struct strike, job);

	strike->done(strike);
}

/* Each port has files to write, so those of many are too much for the first steps of a job. */
static void run(struct strike *strike)
{
	if (place_size(&strike->spec->place) > 1)
		job_queue(&strike->job);
	else
		job_start(&strike->job);
}

void strike_begin(struct strike *strike)
{
	unsigned int cursor = 0;
	struct port *port;

	if (fault_is_outage(strike->spec->type)) {
		while ((port = place_next(&strike->spec->place, &cursor)))
			faults_of(port)->silenced_by |= strike->bit;
		way_announce_cut(device_default()->view->fabric);
	}
	strike->job = (struct job){ .step = step, .done = finish };
	run(strike);
}

void strike_end(struct strike *strike)
{
	strike->is_over = true;
	run(strike);
}
