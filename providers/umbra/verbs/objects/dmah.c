// SPDX-License-Identifier: MIT
/*
 * DMA handles, and ibv_reg_mr_ex(), which takes one. A handle holds hints on which cache an
 * adapter's writes should go to. Here a processor does the writing, so they are only checked.
 */
#include <sched.h>

#include "verbs/context/adapter.h"
#include "verbs/context/fault.h"
#include "verbs/objects/mr.h"
#include "verbs/objects/verbs.h"

#define MAX_PH 3 /* PCIe's processing hint has two bits */
#define MAX_CPUS 8192 /* that Linux can be built for */
#define STEERING_TAG (ABI_DMAH_HAS_CPU_ID | ABI_DMAH_HAS_MEM_TYPE)

#define MR_SOURCES (ABI_MR_HAS_ADDR | ABI_MR_HAS_FD | ABI_MR_HAS_FD_OFFSET)
#define MR_OF_FD (ABI_MR_HAS_FD | ABI_MR_HAS_FD_OFFSET)

static struct umbra_dmah *to_umbra_dmah(struct abi_dmah *dmah)
{
	return container_of(dmah, struct umbra_dmah, abi);
}

static int check_cpu(uint32_t cpu)
{
	cpu_set_t allowed[MAX_CPUS / CPU_SETSIZE];

	if (!sched_getaffinity(0, sizeof(allowed), allowed) &&
	    CPU_ISSET_S(cpu, sizeof(allowed), allowed))
		return 0;
	if (cpu >= sysconf(_SC_NPROCESSORS_CONF))
		return umbra_refuse(EINVAL, "ibv_alloc_dmah: there is no CPU %u", cpu);
	return umbra_refuse(EPERM, "ibv_alloc_dmah: the thread may not run on CPU %u", cpu);
}

static int check_hints(const struct abi_dmah_attr *attr)
{
	uint32_t tag = attr->mask & STEERING_TAG;

	if (attr->mask & ~(STEERING_TAG | ABI_DMAH_HAS_PH))
		return umbra_refuse(EOPNOTSUPP, "ibv_alloc_dmah: comp_mask %#x is unknown",
				    attr->mask);
	if (!(attr->mask & ABI_DMAH_HAS_PH) || (tag && tag != STEERING_TAG))
		return umbra_refuse(
			EINVAL,
			"ibv_alloc_dmah: comp_mask %#x needs PH, and both or neither of CPU_ID and TPH_MEM_TYPE",
			attr->mask);
	if (tag && attr->mem_type >= ABI_DMAH_MEM_TYPES)
		return umbra_refuse(EOPNOTSUPP, "ibv_alloc_dmah: tph_mem_type %u is unknown",
				    attr->mem_type);
	if (tag && check_cpu(attr->cpu_id))
		return errno;
	if (attr->ph > MAX_PH)
		return umbra_refuse(EINVAL, "ibv_alloc_dmah: ph is %u, and must be 0 to %u",
				    attr->ph, MAX_PH);
	return 0;
}

struct abi_dmah *umbra_alloc_dmah(struct ibv_context *context, const struct abi_dmah_attr *attr)
{
	struct umbra_dmah *dmah;

	if (umbra_require(context, "ibv_alloc_dmah", FEATURE_DMA_HANDLES))
		return NULL;
	if (check_hints(attr) || umbra_check_present(to_umbra_context(context), "ibv_alloc_dmah"))
		return NULL;
	dmah = umbra_alloc("ibv_alloc_dmah", sizeof(*dmah));
	if (!dmah)
		return NULL;
	dmah->abi.context = context;
	dmah->forks = umbra_forks;
	return &dmah->abi;
}

int umbra_dealloc_dmah(struct abi_dmah *abi_dmah)
{
	struct umbra_dmah *dmah = to_umbra_dmah(abi_dmah);

	if (dmah->users && !umbra_is_inherited(dmah->forks))
		return umbra_refuse(EBUSY, "ibv_dealloc_dmah: %u MRs still use it", dmah->users);
	free(dmah);
	return 0;
}

static int check_dmah(struct ibv_pd *ibpd, const struct abi_mr_attr *attr)
{
	if (!attr->dmah || attr->dmah->context != ibpd->context)
		return umbra_refuse(EINVAL, "ibv_reg_mr_ex: the DMA handle %s",
				    attr->dmah ? "belongs to another context" : "is NULL");
	if (umbra_is_inherited(to_umbra_dmah(attr->dmah)->forks))
		return umbra_refuse_inherited("ibv_reg_mr_ex");
	if (attr->access & IBV_ACCESS_ON_DEMAND && attr->mask & ABI_MR_HAS_ADDR)
		return umbra_refuse(EOPNOTSUPP,
				    "ibv_reg_mr_ex: an MR with a DMA handle cannot be ON_DEMAND");
	return 0;
}

struct ibv_mr *umbra_reg_mr_ex(struct ibv_pd *ibpd, const struct abi_mr_attr *attr)
{
	const uint64_t source = attr->mask & MR_SOURCES;
	const bool has_iova = attr->mask & ABI_MR_HAS_IOVA, has_dmah = attr->mask & ABI_MR_HAS_DMAH;
	struct ibv_mr *ibmr;

	if (source != ABI_MR_HAS_ADDR && (source != MR_OF_FD || !has_iova))
		return umbra_refuse_null(
			EINVAL,
			"ibv_reg_mr_ex: comp_mask %#llx needs either ADDR, or FD with FD_OFFSET and IOVA",
			(unsigned long long)attr->mask);
	if (has_dmah && check_dmah(ibpd, attr))
		return NULL;

	if (source == MR_OF_FD)
		ibmr = umbra_reg_dmabuf_mr(ibpd, attr->fd_offset, attr->length, attr->iova,
					   attr->fd, attr->access);
	else
		ibmr = umbra_reg_mr(ibpd, attr->addr, attr->length,
				    has_iova ? attr->iova : (uintptr_t)attr->addr, attr->access);
	if (ibmr && has_dmah) {
		to_umbra_mr(ibmr)->dmah = to_umbra_dmah(attr->dmah);
		to_umbra_dmah(attr->dmah)->users++;
	}
	return ibmr;
}
