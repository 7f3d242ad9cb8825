// SPDX-License-Identifier: MIT
/* The part of `umbra doctor` that runs in the fabric, through whichever libibverbs is found. */
#include <dlfcn.h>
#include <errno.h>
#include <locale.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "cli/libexec/transfer.h"
#include "cli/report/finding.h"

#define FIX_UNKNOWN "follow the message above; UMBRA_LOG=debug and umbrad.log say more"

static bool check_plugin(const char *name, struct ibv_device *device)
{
	struct ibv_context *context;
	Dl_info info = { .dli_fname = "loaded" };

	if (!device)
		return finding(
			VERDICT_FAILED, "plugin",
			"unless `umbra fault list` has it removed, run `umbra add-plugin` on the "
			"libibverbs above, or install Umbra again",
			"libibverbs does not list %s", name);
	context = ibv_open_device(device);
	if (!context)
		return finding(VERDICT_FAILED, "plugin", FIX_UNKNOWN, "cannot open %s: %s", name,
			       strerror(errno));
	dladdr((void *)context->ops.poll_cq, &info);
	ibv_close_device(context);
	return finding(VERDICT_OK, "plugin", NULL, "%s", info.dli_fname);
}

static const char *transfer_with_child(struct ibv_device *device)
{
	const char *failed = "starting a process";
	int fds[2], err;
	pid_t child;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, fds))
		return failed;
	child = fork();
	close(fds[!!child]);
	if (!child)
		_exit(transfer(device, fds[1]) ? errno : 0);
	if (child > 0)
		failed = transfer(device, fds[0]);
	err = errno;
	close(fds[0]);
	if (child > 0)
		waitpid(child, NULL, 0);
	errno = err;
	return failed;
}

static bool check_transfer(struct ibv_device *device)
{
	const char *failed = transfer_with_child(device);

	if (failed)
		return finding(VERDICT_FAILED, "transfer", FIX_UNKNOWN, "%s failed: %s", failed,
			       strerror(errno));
	return finding(VERDICT_OK, "transfer", NULL, "%d bytes each way between two processes",
		       TRANSFER_BYTES);
}

static bool check_device(const char *name)
{
	struct ibv_device **list = ibv_get_device_list(NULL), *device = NULL;
	bool ok;

	for (size_t i = 0; list && list[i]; i++)
		if (!strcmp(ibv_get_device_name(list[i]), name))
			device = list[i];
	ok = check_plugin(name, device) && check_transfer(device);
	if (list)
		ibv_free_device_list(list);
	return ok;
}

/* The argument names the device. */
int main(int argc, char **argv)
{
	setlocale(LC_CTYPE, "C.UTF-8");
	/* An inherited SIG_IGN would throw exit statuses away. */
	signal(SIGCHLD, SIG_DFL);
	return argc == 2 && check_device(argv[1]) ? EXIT_SUCCESS : EXIT_FAILURE;
}
