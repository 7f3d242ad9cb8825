/* SPDX-License-Identifier: MIT */
/* Stacks of handles, in lists of pages. They draw on a reserve, so a push never allocates. */
#ifndef FRMR_STACK_H
#define FRMR_STACK_H

#include <stddef.h>
#include <stdint.h>

#define FRMR_PAGE_HANDLES 127

struct frmr_page;

struct frmr_reserve {
	struct frmr_page *spare;
	size_t pages; /* spare, or lent to a stack */
};

/* Every page but the top one is full, and none is empty. */
struct frmr_stack {
	struct frmr_page *top;
	size_t depth;
};

/* Makes room for @handles, however two stacks divide them. Returns 0 or ENOMEM. */
int frmr_reserve_grow(struct frmr_reserve *reserve, size_t handles);

/* Frees the pages that @handles cannot need. The stacks hold no more than that. */
void frmr_reserve_trim(struct frmr_reserve *reserve, size_t handles);

void frmr_stack_push(struct frmr_stack *stack, struct frmr_reserve *reserve,
		     const uint64_t *handles, size_t count);

/* Undoes a push of @count, at most the depth: the top of the stack ends up last in @handles. */
void frmr_stack_pop(struct frmr_stack *stack, struct frmr_reserve *reserve, uint64_t *handles,
		    size_t count);

#endif
