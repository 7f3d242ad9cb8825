/* SPDX-License-Identifier: MIT */
/*
 * An adapter pins a region's pages. The nearest that user space can come is to move them into a
 * memfd that stays mapped at the same addresses: the device then maps them too, and keeps them
 * whatever the program does. Only whole pages of the region are moved, and only if no store can be
 * lost. All else is reached by its addresses.
 */
#ifndef UMBRA_VERBS_PIN_PIN_H
#define UMBRA_VERBS_PIN_PIN_H

#include <sys/queue.h>

#include "verbs/pin/addresses.h"
#include "verbs/range/range.h"

struct extent;

/* One region's hold on this process's memory. */
struct pin {
	struct address_range by_address[2]; /* its two ends if it has an extent; else all of it */
	struct extent *extent; /* or NULL */
	struct shm_mkey *entry; /* or NULL */
	uint32_t key;
	uint64_t addr;
	uint64_t length;
	uint64_t locked; /* its owner's: the bytes that count against RLIMIT_MEMLOCK */
	LIST_ENTRY(pin) link; /* its owner's */
};

/* Where a pin's extent is. */
struct pin_place {
	int fd; /* open as long as the pin has the extent */
	uint64_t inode;
	uint64_t offset; /* of the part of the file that the device maps */
	uint64_t length;
	uint64_t region_offset; /* at which the region would begin in that part */
	struct file_ends ends;
};

/* Starts @pin with a region that is reached by its addresses. */
void pin_by_address(struct pin *pin, uint64_t addr, uint64_t length);

/*
 * Starts @pin with a region whose pages are moved, or were so already, and fills in @place.
 * Otherwise it does as pin_by_address(), and returns why. @mapping is umbra_range_inspect()'s.
 */
enum path_reason pin_move(struct pin *pin, uint64_t addr, uint64_t length,
			  const struct mapping *mapping, const struct proc_maps *proc,
			  bool despite_threads, struct pin_place *place);

/* For a pin that no key uses yet, and whose extent the device cannot take after all. */
void pin_give_up_extent(struct pin *pin);

/* @entry may be NULL. */
void pin_set_key(struct pin *pin, struct shm_mkey *entry, uint32_t key);

/* Nothing touches the region through its key any more. */
void pin_release(struct pin *pin);

/* Whether @mapping is of moved pages, and so not the program's own shared mapping. */
bool pin_has_moved(const struct mapping *mapping);

/* Gives back what can be of the pages that earlier pins had to leave moved. */
void pins_tidy(void);

#endif
