// SPDX-License-Identifier: MIT
/* `umbra run --capture`: joins the daemon to a process that writes the file. */
#include "proto/capture.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "cli/common/ask.h"
#include "cli/common/cli.h"
#include "cli/launch/option.h"
#include "cli/launch/supervise.h"
#include "proto/tool.h"

static const char *path;
static pid_t writer;
static int owner_pipe;

static int take_path(const char *argument)
{
	if (path)
		return cli_misuse("--capture is given twice");
	if (!*argument || *argument == '-')
		return cli_misuse("--capture needs the name of a file or a FIFO, not '%s'",
				  argument);
	path = argument;
	return 0;
}

/* A signal to the whole job ends the command, and the writer then ends with the stream. */
static _Noreturn void become_writer(int stream, pid_t parent)
{
	/* Until the file is open, which a FIFO can put off for ever. */
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	if (getppid() != parent)
		_exit(EXIT_FAILURE);
	outlive_command();
	signal(SIGXFSZ, SIG_IGN);
	if (dup2(stream, STDIN_FILENO) < 0 || fcntl(STDIN_FILENO, F_SETFD, 0))
		_exit(cli_fail(EXIT_FAILURE, "cannot capture: %s", strerror(errno)));
	_exit(cli_exec_part("capture", path));
}

/* Returns whether it has written everything. It has said what is wrong, unless it was killed. */
static bool await_writer(void)
{
	int status = 0;

	while (waitpid(writer, &status, 0) < 0 && errno == EINTR)
		;
	if (WIFSIGNALED(status))
		cli_fail(EXIT_FAILURE, "%s is incomplete: its writer got SIG%s", path,
			 sigabbrev_np(WTERMSIG(status)));
	return !status;
}

static int start_capture(void)
{
	int stream[2], pipe_ends[2], fds[CAPTURE_FDS];
	struct umbra_call call = { .op = UMBRA_TOOL_CAPTURE,
				   .in_fds = fds,
				   .num_in_fds = CAPTURE_FDS };
	pid_t self = getpid();
	bool started;
	char ready;

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, stream) ||
	    pipe2(pipe_ends, O_CLOEXEC) || (writer = fork()) < 0)
		return cli_fail(EXIT_NO_FABRIC, "cannot capture: %s", strerror(errno));
	if (!writer)
		become_writer(stream[0], self);
	close(stream[0]);
	fds[CAPTURE_FD_STREAM] = stream[1];
	fds[CAPTURE_FD_OWNER_PIPE] = pipe_ends[0];
	owner_pipe = pipe_ends[1];

	/* The writer speaks once, when the file has taken its header. */
	started = read(stream[1], &ready, 1) == 1 && ask_daemon(&call) == ANSWER_GIVEN;
	close(stream[1]);
	close(pipe_ends[0]);
	if (started)
		return 0;
	await_writer();
	return EXIT_NO_FABRIC;
}

static int finish_capture(int status)
{
	static const int impatient[] = { SIGINT, SIGTERM };
	sigset_t set;

	/*
	 * A FIFO's reader can take for ever. A new signal ends the wait; one from before does not.
	 */
	sigemptyset(&set);
	for (size_t i = 0; i < ARRAY_SIZE(impatient); i++) {
		signal(impatient[i], signal(impatient[i], SIG_IGN));
		sigaddset(&set, impatient[i]);
	}
	sigprocmask(SIG_UNBLOCK, &set, NULL);

	close(owner_pipe);
	return await_writer() || status ? status : EXIT_NO_FABRIC;
}

const struct run_option capture_option = {
	.name = "capture",
	.argument = "FILE",
	.summary = "Write the fabric's traffic to a pcap file",
	.take = take_path,
	.start = start_capture,
	.finish = finish_capture,
};
