// SPDX-License-Identifier: MIT
#include "preload/cm/ahead.h"

#include <sys/mman.h>

#include "base/sys.h"
#include "base/util.h"

static struct ahead_slot {
	uint64_t channel; /* 0 in an empty slot */
	struct cm_ahead ahead;
} slots[16];

/*
 * Nobody waits for the slots, so a reader need not block signals. If it finds them busy it asks the
 * daemon, and a writer that does leaves word that they are outdated.
 */
static atomic_flag busy = ATOMIC_FLAG_INIT;
static atomic_bool outdated;

/* A reader may be using it, so a later daemon's file is mapped at the same place. */
static struct cm_revisions *_Atomic revisions;

static bool try_lock(void)
{
	if (atomic_flag_test_and_set(&busy))
		return false;
	if (atomic_exchange(&outdated, false))
		for (size_t i = 0; i < ARRAY_SIZE(slots); i++)
			slots[i].channel = 0;
	return true;
}

static void unlock(void)
{
	atomic_flag_clear(&busy);
}

void cm_ahead_reset(int file)
{
	void *place = revisions;
	long mapping;

	outdated = true;
	mapping = syscall(SYS_mmap, place, sizeof(*revisions), PROT_READ,
			  MAP_SHARED | (place ? MAP_FIXED : 0), file, 0L);
	revisions = mapping == -1 ? NULL : (void *)mapping;
}

void cm_ahead_after_fork(void)
{
	outdated = true;
	unlock();
}

static struct ahead_slot *slot_of(uint32_t handle)
{
	return &slots[handle % ARRAY_SIZE(slots)];
}

void cm_ahead_keep(const struct cm_request *req, const struct cm_reply *reply)
{
	if (!try_lock()) {
		outdated = true;
		return;
	}
	if (reply->ahead.present)
		*slot_of(reply->ahead.handle) = (struct ahead_slot){ req->channel, reply->ahead };
	else if (req->hdr.cmd == RDMA_USER_CM_CMD_DESTROY_ID)
		slot_of(req->destroy_id.id)->channel = 0;
	unlock();
}

static const struct cm_answer *find_answer(const struct cm_request *req)
{
	const struct ahead_slot *slot = slot_of(req->query.id);
	struct cm_revisions *current = revisions;

	if (slot->channel != req->channel || slot->ahead.handle != req->query.id || !current ||
	    atomic_load(cm_revision_of(current, req->query.id)) != slot->ahead.revision)
		return NULL;
	for (size_t i = 0; i < ARRAY_SIZE(slot->ahead.answers); i++) {
		const struct cm_answer *answer = &slot->ahead.answers[i];

		if (answer->len && answer->len <= req->hdr.out && answer->cmd == req->hdr.cmd &&
		    answer->option == req->query.option)
			return answer;
	}
	return NULL;
}

bool cm_ahead_answer(const struct cm_request *req, struct cm_reply *reply)
{
	const struct cm_answer *answer;

	if (req->hdr.cmd != RDMA_USER_CM_CMD_QUERY && req->hdr.cmd != RDMA_USER_CM_CMD_INIT_QP_ATTR)
		return false;
	if (req->hdr.in < sizeof(req->query) || !req->query.response || !try_lock())
		return false;
	answer = find_answer(req);
	if (answer) {
		reply->error = 0;
		reply->len = answer->len;
		reply->address = req->query.response;
		reply->response = answer->response;
	}
	unlock();
	return answer;
}
