// SPDX-License-Identifier: MIT
#include "device/cq_reader.h"

#include "device/sys.h"

/* A producer that holds a slot for longer is not running. */
#define CLAIM_PATIENCE_NS 50000

void cq_reader_init(struct cq_reader *reader, const struct cq_ring *ring, struct shm_fabric *fabric)
{
	*reader = (struct cq_reader){ .ring = *ring, .fabric = fabric, .head = ring->shm->head };
}

/* Waits a little for a claimed slot, and then abandons it. */
static void settle(struct cq_reader *reader, struct shm_cqe *slot, uint64_t word)
{
	uint64_t deadline = umbra_now() + CLAIM_PATIENCE_NS;

	while (slot->word == word && umbra_now() < deadline)
		cpu_relax();
	if (!atomic_compare_exchange_strong(
		    &slot->word, &word,
		    slot_word(slot_pos(word), slot_client(word), SLOT_ABANDONED)))
		return;

	reader->ring.shm->staging_off = 1;
	if (reader->num_abandoned < CQ_READER_MAX_ABANDONED)
		reader->abandoned[reader->num_abandoned++] = slot;
	else
		reader->lost_track = true;
}

/* Forgets the abandoned slots whose producers have let go or died. */
static void review_abandoned(struct cq_reader *reader)
{
	for (uint32_t i = reader->num_abandoned; i--;) {
		struct shm_cqe *slot = reader->abandoned[i];
		uint64_t word = slot->word;

		if (slot_state(word) == SLOT_ABANDONED &&
		    (shm_client_alive(reader->fabric, slot_client(word)) ||
		     !atomic_compare_exchange_strong(&slot->word, &word,
						     slot_word(slot_pos(word), 0, SLOT_VOID))))
			continue;
		reader->abandoned[i] = reader->abandoned[--reader->num_abandoned];
	}
	if (!reader->num_abandoned && !reader->lost_track)
		reader->ring.shm->staging_off = 0;
}

static bool holds_up_others(const struct cq_reader *reader)
{
	for (uint32_t i = 1; i < reader->ring.size; i++) {
		uint64_t word = cq_ring_slot(&reader->ring, reader->head + i)->word;

		if (slot_pos(word) != reader->head + i)
			break;
		if (slot_state(word) == SLOT_READY)
			return true;
	}
	return false;
}

struct shm_cqe *cq_reader_peek_slow(struct cq_reader *reader)
{
	if (reader->num_abandoned)
		review_abandoned(reader);

	for (uint32_t rounds = 0; rounds < 2 * reader->ring.size; rounds++) {
		struct shm_cqe *slot = cq_ring_slot(&reader->ring, reader->head);
		uint64_t word = slot->word;

		if (slot_pos(word) != reader->head)
			break;
		if (slot_state(word) == SLOT_READY)
			return slot;
		if (slot_state(word) != SLOT_CLAIMED)
			reader->head++;
		else if (holds_up_others(reader))
			settle(reader, slot, word);
		else
			break;
	}
	return NULL;
}

uint32_t cq_reader_end(const struct cq_reader *reader)
{
	uint32_t pos = reader->ring.shm->tail;

	if (pos - reader->head > reader->ring.size)
		pos = reader->head;
	while (pos - reader->head < reader->ring.size &&
	       slot_pos(cq_ring_slot(&reader->ring, pos)->word) == pos)
		pos++;
	return pos;
}

void cq_reader_sweep(struct cq_reader *reader,
		     bool (*visit)(struct shm_cqe *slot, uint32_t pos, void *arg), void *arg)
{
	for (uint32_t pos = reader->head; pos - reader->head < reader->ring.size; pos++) {
		struct shm_cqe *slot = cq_ring_slot(&reader->ring, pos);
		uint64_t word = slot->word;

		if (slot_pos(word) != pos)
			break;
		if (slot_state(word) == SLOT_CLAIMED) {
			settle(reader, slot, word);
			word = slot->word;
		}
		if (slot_state(word) != SLOT_READY || visit(slot, pos, arg))
			continue;
		if (slot->body.kind == CQE_FLUSH)
			reader->ring.shm->markers--;
		slot->word = slot_word(pos, 0, SLOT_VOID);
	}

	/* Void slots at the front are room that the producers can have now. */
	cq_reader_peek(reader);
	cq_reader_commit(reader);
}
