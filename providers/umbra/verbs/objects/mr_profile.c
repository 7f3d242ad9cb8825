// SPDX-License-Identifier: MIT
/* The registrations that the default adapter takes, and an adapter profile refuses. */
#include <inttypes.h>

#include "verbs/context/adapter.h"
#include "verbs/objects/mr.h"
#include "verbs/range/rules.h"

#define AS_LINUX "; the adapter profile %.31s refuses that, as Linux does"

int umbra_profile_check_iova(struct ibv_context *context, const char *verb, uint64_t addr,
			     uint64_t iova)
{
	const struct adapter *adapter = umbra_adapter(context);

	if (!adapter->is_strict || !rule_iova_is_misaligned(addr, iova))
		return 0;
	return umbra_refuse(EINVAL,
			    "%s: address %#" PRIx64 " and iova %#" PRIx64
			    " have different offsets in their pages" AS_LINUX,
			    verb, addr, iova, adapter->name);
}

int umbra_profile_check_access(struct ibv_context *context, const char *verb, uint32_t access)
{
	static const struct {
		uint32_t flag;
		enum adapter_feature feature;
	} needs[] = {
		{ IBV_ACCESS_ON_DEMAND, FEATURE_ODP },
		{ IBV_ACCESS_ZERO_BASED, FEATURE_ZERO_BASED_MR },
		{ IBV_ACCESS_HUGETLB, FEATURE_HUGETLB_MR },
		{ ACCESS_FLUSH_GLOBAL, FEATURE_FLUSH },
	};

	for (size_t i = 0; i < ARRAY_SIZE(needs); i++)
		if (access & needs[i].flag && umbra_require(context, verb, needs[i].feature))
			return EOPNOTSUPP;
	return 0;
}

int umbra_profile_check_size(struct ibv_context *context, const char *verb,
			     const struct mkey_desc *desc)
{
	const uint64_t bytes = rule_pinned_size(desc->addr, desc->length);
	const struct adapter *adapter = umbra_adapter(context);
	struct memlock_excess excess;

	if (!adapter->is_strict)
		return 0;
	if (desc->kind == MKEY_DEMAND && desc->length == SIZE_MAX)
		return umbra_require(context, verb, FEATURE_IMPLICIT_ODP);
	if (desc->length > adapter->max_mr_size)
		return umbra_refuse(
			EINVAL, "%s: the length is %" PRIu64 ", and the limit is %" PRIu64 "%s",
			verb, desc->length, adapter->max_mr_size, adapter_blame(adapter).text);
	if (desc->kind == MKEY_DEMAND || !rule_exceeds_memlock(bytes, &excess))
		return 0;
	return umbra_refuse(
		excess.limit ? ENOMEM : EPERM,
		"%s: %" PRIu64 " KiB, with %" PRIu64 " registered, exceed RLIMIT_MEMLOCK, %" PRIu64
		" KiB" AS_LINUX "; raise `ulimit -l`, or set UMBRA_MEMLOCK=off",
		verb, bytes / 1024, excess.pinned / 1024, excess.limit / 1024, adapter->name);
}

int umbra_profile_check_writing(struct ibv_context *context, const char *verb,
				const struct mkey_desc *desc)
{
	const struct adapter *adapter = umbra_adapter(context);
	struct mapping file;

	if (!adapter->is_strict || !rule_maps_file_on_disk(&to_umbra_context(context)->client.proc,
							   desc->addr, desc->length, &file))
		return 0;
	return umbra_refuse(
		EFAULT, "%s: it would write to a shared mapping of a file on disk, %.100s" AS_LINUX,
		verb, file.name, adapter->name);
}

int umbra_profile_check_dmabuf(struct ibv_context *context, const char *verb, int fd)
{
	const struct adapter *adapter = umbra_adapter(context);

	if (!adapter->is_strict || !rule_is_no_dmabuf(fd))
		return 0;
	return umbra_refuse(EINVAL, "%s: descriptor %d is no dma-buf" AS_LINUX, verb, fd,
			    adapter->name);
}
