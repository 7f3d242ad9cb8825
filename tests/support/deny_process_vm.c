// SPDX-License-Identifier: MIT
/* Runs a command as a container would that forbids process_vm_readv() and process_vm_writev(). */
#include <errno.h>
#include <error.h>
#include <stdlib.h>
#include <sys/uio.h>
#include <unistd.h>

#include "support/seccomp.h"

int main(int argc, char **argv)
{
	int err = deny_process_vm();

	if (argc < 2)
		error(EXIT_FAILURE, 0, "usage: deny-process-vm COMMAND...");
	if (err)
		error(EXIT_FAILURE, err, "cannot install the filter");
	if (process_vm_readv(getpid(), NULL, 0, NULL, 0, 0) != -1 ||
	    process_vm_writev(getpid(), NULL, 0, NULL, 0, 0) != -1)
		error(EXIT_FAILURE, 0, "the filter has no effect");
	execvp(argv[1], argv + 1);
	error(0, errno, "%s", argv[1]);
	return EXIT_FAILURE;
}
