// SPDX-License-Identifier: MIT
#include "preload/cm/ids.h"

#include <bsd/sys/tree.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/util.h"

struct known_id {
	RB_ENTRY(known_id) node;
	uint64_t channel;
	bool removed; /* it has had its DEVICE_REMOVAL */
	struct cm_id_note note;
};

static RB_HEAD(known_tree, known_id) known = RB_INITIALIZER(&known);

/* Within a channel, those that are yet to be removed come first. */
static int compare_known(const struct known_id *a, const struct known_id *b)
{
	if (a->channel != b->channel)
		return umbra_compare(a->channel, b->channel);
	if (a->removed != b->removed)
		return umbra_compare(a->removed, b->removed);
	return umbra_compare(a->note.handle, b->note.handle);
}

RB_GENERATE_INTERNAL(known_tree, known_id, node, compare_known, __attribute__((unused)) static)

static struct known_id *find(uint64_t channel, uint32_t handle)
{
	struct known_id key = { .channel = channel, .note.handle = handle };
	struct known_id *id = RB_FIND(known_tree, &known, &key);

	key.removed = true;
	return id ? id : RB_FIND(known_tree, &known, &key);
}

/* Returns how many events the id has reported. */
static uint32_t forget(uint64_t channel, uint32_t handle)
{
	struct known_id *id = find(channel, handle);
	uint32_t reported;

	if (!id)
		return 0;
	reported = id->note.events_reported;
	RB_REMOVE(known_tree, &known, id);
	free(id);
	return reported;
}

static void mark_removed(struct known_id *id)
{
	RB_REMOVE(known_tree, &known, id);
	id->removed = true;
	RB_INSERT(known_tree, &known, id);
}

/* Without memory for a note, an id loses only its DEVICE_REMOVAL. */
void cm_ids_note(const struct cm_request *req, const struct cm_reply *reply)
{
	uint64_t channel = req->channel;
	const struct cm_id_note *note = &reply->id;
	struct known_id *id;

	if (req->hdr.cmd == RDMA_USER_CM_CMD_DESTROY_ID)
		forget(channel, req->destroy_id.id);
	if (!note->uid)
		return;
	if (req->old_channel)
		forget(req->old_channel, note->handle);

	id = find(channel, note->handle);
	if (id) {
		id->note = *note;
		if (req->hdr.cmd == RDMA_USER_CM_CMD_GET_EVENT &&
		    reply->response.event.event == CM_EVENT_DEVICE_REMOVAL)
			mark_removed(id);
		return;
	}
	id = malloc(sizeof(*id));
	if (!id)
		return;
	*id = (struct known_id){ .channel = channel, .note = *note };
	RB_INSERT(known_tree, &known, id);
}

static bool remove_next(uint64_t channel, struct rdma_ucm_event_resp *event)
{
	struct known_id key = { .channel = channel };
	struct known_id *id = RB_NFIND(known_tree, &known, &key);

	if (!id || id->channel != channel || id->removed)
		return false;
	mark_removed(id);
	id->note.events_reported++;

	event->uid = id->note.uid;
	event->id = id->note.handle;
	event->event = CM_EVENT_DEVICE_REMOVAL;
	event->status = -ENODEV;
	return true;
}

void cm_ids_answer(const struct cm_request *req, struct cm_reply *reply)
{
	union cm_response *out = &reply->response;
	uint32_t cmd = req->hdr.cmd;

	memset(reply, 0, sizeof(*reply));
	if (cmd == RDMA_USER_CM_CMD_GET_EVENT && remove_next(req->channel, &out->event)) {
		reply->address = req->get_event.response;
		reply->len = sizeof(out->event);
		reply->ahead.present = true;
		reply->ahead.handle = out->event.id;
	} else if (cmd == RDMA_USER_CM_CMD_DESTROY_ID || cmd == RDMA_USER_CM_CMD_LEAVE_MCAST) {
		if (cmd == RDMA_USER_CM_CMD_DESTROY_ID)
			out->reported.events_reported = forget(req->channel, req->destroy_id.id);
		reply->address = req->destroy_id.response;
		reply->len = sizeof(out->reported);
	} else {
		reply->error = EIO;
		snprintf((char *)out->bytes, sizeof(out->bytes), "rdma_cm: the daemon is gone");
	}
}
