/* SPDX-License-Identifier: MIT */
/*
 * While the daemon is awake, a context's short commands and their replies pass through a slot in
 * shared memory, which spares both sides their system calls. A caller that tires of watching the
 * slot takes its command back, or, if the daemon has it, waits on the socket. So does one whose
 * reply is a refusal, or comes later. No side ever waits for the other to leave the slot.
 */
#ifndef UMBRA_PROTO_CMD_SLOT_H
#define UMBRA_PROTO_CMD_SLOT_H

#include <assert.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "base/point.h"
#include "base/util.h"

enum cmd_slot_state {
	CMD_SLOT_IDLE, /* any reply comes through the socket */
	CMD_SLOT_POSTED,
	CMD_SLOT_TAKEN,
	CMD_SLOT_ANSWERED,
};

struct cmd_slot {
	_Atomic uint32_t state;
	_Atomic uint16_t op;
	_Atomic uint16_t len;
	char body[120];
};
static_assert(sizeof(struct cmd_slot) == 128, "command slot");

static inline void cmd_slot_fill(struct cmd_slot *slot, const void *body, size_t len)
{
	store_relaxed(&slot->len, len);
	if (len)
		memcpy(slot->body, body, len);
}

static inline bool cmd_slot_move(struct cmd_slot *slot, uint32_t from, uint32_t to)
{
	return atomic_compare_exchange_strong(&slot->state, &from, to);
}

/* For the caller, which then tells the daemon. */
static inline void cmd_slot_post(struct cmd_slot *slot, uint32_t op, const void *body, size_t len)
{
	store_relaxed(&slot->op, op);
	cmd_slot_fill(slot, body, len);
	store_release(&slot->state, CMD_SLOT_POSTED);
	named_point(command_posted);
}

static inline bool cmd_slot_is_settled(const struct cmd_slot *slot)
{
	uint32_t state = slot->state;

	return state == CMD_SLOT_ANSWERED || state == CMD_SLOT_IDLE;
}

/*
 * For either side: what is left of the exchange goes through the socket. Returns how far it had
 * come. This is one swap, or a command could be both taken and taken back.
 */
static inline enum cmd_slot_state cmd_slot_leave(struct cmd_slot *slot)
{
	return atomic_exchange(&slot->state, CMD_SLOT_IDLE);
}

/* For the daemon, which then reads the command. */
static inline bool cmd_slot_take(struct cmd_slot *slot)
{
	return cmd_slot_move(slot, CMD_SLOT_POSTED, CMD_SLOT_TAKEN);
}

/* Returns false if the reply must go through the socket. */
static inline bool cmd_slot_answer(struct cmd_slot *slot, const void *body, size_t len)
{
	if (len > sizeof(slot->body))
		return false;
	cmd_slot_fill(slot, body, len);
	return cmd_slot_move(slot, CMD_SLOT_TAKEN, CMD_SLOT_ANSWERED);
}

#endif
