// SPDX-License-Identifier: MIT
#include "mem/memo.h"

#include "mem/file.h"

/* Narrows the memo to the run at @offset of the key, and returns that run's place in a file. */
static uint64_t find_run(struct mkey_memo *memo, const struct mkey_desc *desc, uint64_t offset)
{
	uint64_t file_end = desc->length - desc->ends.tail, start = 0, end = desc->length;
	bool in_file = desc->file && offset >= desc->ends.head && offset < file_end;

	if (in_file) {
		start = desc->ends.head;
		end = file_end;
	} else if (desc->file && offset < desc->ends.head) {
		end = min_u64(desc->ends.head, end);
	} else if (desc->file) {
		start = file_end;
	}
	memo->iova = desc->iova + start;
	memo->addr = desc->addr + start;
	memo->length = end - start;
	return in_file && memo->length <= FILE_MAX_BYTES ? desc->file + start : 0;
}

bool mkey_memorize(struct fabric_view *view, struct lone_memo *memo, const struct mkey_use *use,
		   uint32_t client, enum memo_purpose purpose)
{
	static const uint32_t flags[] = {
		[MEMO_ACCESS] = MKEY_USED,
		[MEMO_STAGING] = MKEY_USED | MKEY_STAGED,
		[MEMO_DELIVERY] = 0,
	};
	uint64_t retirements = view->retirements;
	struct mkey_memo fresh = { .key = use->key };
	struct mkey_desc desc;
	uint64_t place, state;
	char *bytes = NULL;
	bool local;

	fresh.entry = mkey_read(view, use->key, &desc, &state);
	if (!fresh.entry || !mkey_permits(&desc, state, use) || desc.client != client ||
	    desc.kind != MKEY_HOST ||
	    !(state & (purpose == MEMO_DELIVERY ? MKEY_VALID | MKEY_DRAINING : MKEY_VALID)))
		return false;
	fresh.state = state | flags[purpose];
	fresh.revision = desc.revision;
	if (fresh.state != state &&
	    !atomic_compare_exchange_strong(&fresh.entry->state, &state, fresh.state))
		return false;

	place = find_run(&fresh, &desc, use->iova - desc.iova);
	local = client == view->id && !desc.unmapped;
	if (place && purpose != MEMO_STAGING && (!local || desc.reason == PATH_MOVED))
		bytes = file_at(view, place, fresh.length, use->access & ACCESS_WRITING);
	if (bytes)
		fresh.addr = (uintptr_t)bytes;
	*memo = (struct lone_memo){ fresh, retirements, .direct = bytes || local };
	return true;
}
