// SPDX-License-Identifier: MIT
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdint.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

#include "support/seccomp.h"

#define MAX_LISTED 16

static int filter(const int *numbers, size_t count, uint32_t if_listed, uint32_t otherwise)
{
	struct sock_filter code[MAX_LISTED + 3] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
	};
	struct sock_fprog program = { .len = 1, .filter = code };

	if (count > MAX_LISTED)
		return E2BIG;
	for (size_t i = 0; i < count; i++)
		code[program.len++] = (struct sock_filter)BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K,
								   numbers[i], count - i, 0);
	code[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, otherwise);
	code[program.len++] = (struct sock_filter)BPF_STMT(BPF_RET | BPF_K, if_listed);

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
		return errno;
	return 0;
}

int deny_process_vm(void)
{
	static const int numbers[] = { SYS_process_vm_readv, SYS_process_vm_writev };

	return filter(numbers, 2, SECCOMP_RET_ERRNO | EPERM, SECCOMP_RET_ALLOW);
}

int allow_only_syscalls(const int *numbers, size_t count)
{
	return filter(numbers, count, SECCOMP_RET_ALLOW, SECCOMP_RET_TRAP);
}
