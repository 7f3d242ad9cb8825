// SPDX-License-Identifier: MIT
#include "stack.h"

#include <errno.h>
#include <stdlib.h>

struct frmr_page {
	struct frmr_page *next;
	uint64_t handles[FRMR_PAGE_HANDLES];
};

static void link_page(struct frmr_page **list, struct frmr_page *page)
{
	page->next = *list;
	*list = page;
}

static struct frmr_page *unlink_page(struct frmr_page **list)
{
	struct frmr_page *page = *list;

	*list = page->next;
	return page;
}

/* The worst division gives one stack a page for a single handle. */
static size_t pages_for(size_t handles)
{
	return handles ? 1 + (handles - 1 + FRMR_PAGE_HANDLES - 1) / FRMR_PAGE_HANDLES : 0;
}

int frmr_reserve_grow(struct frmr_reserve *reserve, size_t handles)
{
	for (; reserve->pages < pages_for(handles); reserve->pages++) {
		struct frmr_page *page = malloc(sizeof(*page));

		if (!page)
			return ENOMEM;
		link_page(&reserve->spare, page);
	}
	return 0;
}

void frmr_reserve_trim(struct frmr_reserve *reserve, size_t handles)
{
	for (; reserve->pages > pages_for(handles); reserve->pages--)
		free(unlink_page(&reserve->spare));
}

void frmr_stack_push(struct frmr_stack *stack, struct frmr_reserve *reserve,
		     const uint64_t *handles, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		size_t slot = stack->depth++ % FRMR_PAGE_HANDLES;

		if (!slot)
			link_page(&stack->top, unlink_page(&reserve->spare));
		stack->top->handles[slot] = handles[i];
	}
}

void frmr_stack_pop(struct frmr_stack *stack, struct frmr_reserve *reserve, uint64_t *handles,
		    size_t count)
{
	while (count--) {
		size_t slot = --stack->depth % FRMR_PAGE_HANDLES;

		handles[count] = stack->top->handles[slot];
		if (!slot)
			link_page(&reserve->spare, unlink_page(&stack->top));
	}
}
