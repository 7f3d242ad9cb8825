/* SPDX-License-Identifier: MIT */
/*
 * What Linux refuses to register, although Umbra could. These only tell: the caller refuses or
 * reports.
 */
#ifndef UMBRA_VERBS_RANGE_RULES_H
#define UMBRA_VERBS_RANGE_RULES_H

#include <unistd.h>

#include "verbs/range/range.h"

/* ib_uverbs_reg_mr() wants an iova to lie as far into its page as the address does. */
static inline bool rule_iova_is_misaligned(uint64_t addr, uint64_t iova)
{
	return (addr ^ iova) & (getpagesize() - 1);
}

/* The bytes of the pages that a range touches, which is what Linux counts for it. */
uint64_t rule_pinned_size(uint64_t addr, uint64_t length);

/*
 * Keeps the sum of those for this process's MRs, like the kernel's pinned_vm: pages count once for
 * each MR. A forked child starts from zero.
 */
void rule_count_pinned(int64_t bytes);
void rule_forget_pinned(void);

struct memlock_excess {
	uint64_t limit;
	uint64_t pinned; /* so far */
};

/*
 * Whether pinning @bytes more would exceed RLIMIT_MEMLOCK, for a thread without CAP_IPC_LOCK. If
 * so, it fills @excess. UMBRA_MEMLOCK=off stands for `ulimit -l unlimited`.
 */
bool rule_exceeds_memlock(uint64_t bytes, struct memlock_excess *excess);

/*
 * Whether a range, which must be mapped writable, has a shared mapping of a file that is written
 * back to storage. Since 6.5 Linux does not pin those for writing. If so, @found is that mapping.
 */
bool rule_maps_file_on_disk(const struct proc_maps *proc, uint64_t addr, uint64_t length,
			    struct mapping *found);

/* Whether @fd is open, but is no dma-buf. */
bool rule_is_no_dmabuf(int fd);

#endif
