// SPDX-License-Identifier: MIT
/* The rows of `umbra show cm`. */
#include "daemon/cm/cm.h"
#include "daemon/cm/id.h"
#include "daemon/row.h"
#include "device/names.h"

static const char *port_space_name(uint16_t port_space)
{
	switch (port_space) {
	case RDMA_PS_TCP:
		return "TCP";
	case RDMA_PS_UDP:
		return "UDP";
	case RDMA_PS_IB:
		return "IB";
	default:
		return "IPOIB";
	}
}

static void describe(struct json_object *row, const struct cm_id *id)
{
	row_put_number(row, "id", id->handle);
	row_put_text(row, "space", port_space_name(id->port_space));
	row_put_text(row, "type", qp_type_name(id->qp_type));
	row_put_text(row, "state", id_state_name(id));
	row_put_text(row, "local", addr_text(&id->src).text);
	row_put_text(row, "peer", id->path.transport ? addr_text(&id->dst).text : "-");
	row_put_number(row, "qpn", id->link ? id->link->ours.qpn : 0);
	row_put_number(row, "dest_qpn", id->link ? id->link->theirs.qpn : 0);
	row_put_number(row, "events", id->events_queued);
	row_put_number(row, "pid", id->channel->pid);
}

/* A request that has not been fetched counts among its listener's events. */
void cm_show(struct json_object *rows)
{
	channel_reap();
	for (struct cm_id *id = id_next(NULL); id; id = id_next(id)) {
		struct json_object *row = id->channel ? json_object_new_object() : NULL;

		if (!row)
			continue;
		describe(row, id);
		row_append(rows, row);
	}
}
