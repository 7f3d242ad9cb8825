// SPDX-License-Identifier: MIT
/* The rows of `umbra show cm`. */
#include "shm/names.h"
#include "umbrad/cm/cm.h"
#include "umbrad/cm/id.h"

struct cm_listing {
	struct listing listing;
	uint32_t next_handle;
};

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

static void begin(struct listing *listing)
{
	channel_reap();
}

static bool step(struct listing *listing)
{
	struct cm_listing *cm = container_of(listing, struct cm_listing, listing);
	struct cm_id *id = id_find_from(cm->next_handle);
	struct json_object *row;

	if (!id)
		return false;
	cm->next_handle = id->handle + 1;
	/* A request that has not been fetched counts among its listener's events. */
	row = id->channel && !id_is_abandoned(id) ? json_object_new_object() : NULL;
	if (!row)
		return true;
	row_put_number(row, "id", id->handle);
	row_put_text(row, "space", port_space_name(id->port_space));
	row_put_text(row, "type", qp_type_name(id->qp_type));
	row_put_text(row, "state", id_state_name(id));
	row_put_text(row, "local", addr_text(&id->src).text);
	row_put_text(row, "peer", id->path.transport ? addr_text(&id->dst).text : "-");
	row_put_number(row, "qpn", id->conn ? id->conn->ours.qpn : 0);
	row_put_number(row, "dest_qpn", id->conn ? id->conn->theirs.qpn : 0);
	row_put_number(row, "events", id->events_queued);
	row_put_number(row, "host", id->host + 1);
	row_put_text(row, "device", id->ifindex ? id->path.sport->device->name : "-");
	row_put_number(row, "pid", id->channel->pid);
	row_append(listing->rows, row);
	return true;
}

const struct listing_table cm_table = {
	.size = sizeof(struct cm_listing),
	.begin = begin,
	.step = step,
};
