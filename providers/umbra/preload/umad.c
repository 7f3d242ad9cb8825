// SPDX-License-Identifier: MIT
/*
 * An open node is a socket that cannot send, so that write() fails and brings the MAD here. Each
 * command has a connection to itself: management is rare, and so no lock or hidden descriptor has to
 * be kept true through fork() and close().
 */
#include "preload/umad.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include "base/sys.h"
#include "preload/core/real.h"
#include "preload/core/watch.h"
#include "runtime/hosts.h"
#include "runtime/log.h"

#define ONE_MAD (sizeof(struct ib_user_mad_hdr) + MAD_SIZE)

static atomic_bool in_use;

bool umad_is_in_use(void)
{
	return in_use;
}

static int call_daemon(const char *what, struct umbra_call *call)
{
	int control;
	int err = umbra_ctrl_connect(UMBRA_ROLE_UMAD, &control, call->why, sizeof(call->why));

	if (!err) {
		err = umbra_ctrl_call(control, call);
		sys_close(control);
	}
	return err ? umbra_refuse(err, "%s: %s", what, call->why) : 0;
}

int umad_open(unsigned int device, int flags, int *fd)
{
	const struct umad_open cmd = { host_of_process(), device };
	struct umbra_call call = {
		.op = UMAD_OP_OPEN, CALL_IN(cmd), .out_fds = fd, .num_out_fds = 1
	};
	int err = call_daemon("umad_open_port", &call);

	if (err)
		return err;
	if (!(flags & O_CLOEXEC))
		syscall(SYS_fcntl, *fd, F_SETFD, 0);
	if (!atomic_exchange(&in_use, true))
		receive_watchers++;
	return 0;
}

/* A new daemon would not know the file, so none is started for it. */
static int call_about(int fd, const char *what, struct umbra_call *call)
{
	struct pollfd state = { .fd = fd };

	if (syscall(SYS_ppoll, &state, 1, &(struct timespec){ 0 }, NULL, 0) == 1)
		return umbra_refuse(EIO, "%s: the device has been removed, or its daemon is gone",
				    what);
	call->in_fds = &fd;
	call->num_in_fds = 1;
	return call_daemon(what, call);
}

int umad_write(int fd, const void *buf, size_t len)
{
	struct umad_write cmd = { .len = len };

	if (!buf)
		return umbra_refuse(EFAULT, "umad_send: the MAD is at address 0");
	memcpy(cmd.bytes, buf, min_u64(len, sizeof(cmd.bytes)));
	return call_about(fd, "umad_send",
			  &(struct umbra_call){ .op = UMAD_OP_WRITE, CALL_IN(cmd) });
}

int umad_ioctl(int fd, unsigned long request, void *arg)
{
	const char *what =
		request == IB_USER_MAD_UNREGISTER_AGENT ? "umad_unregister" : "umad_register";
	struct umad_ioctl cmd = { .request = request };
	size_t len = _IOC_SIZE(request);
	int err;

	if (len > sizeof(cmd.arg))
		return ENOTTY;
	if (len && !arg)
		return umbra_refuse(EFAULT, "%s: the argument is at address 0", what);
	if (len)
		memcpy(&cmd.arg, arg, len);
	err = call_about(fd, what,
			 &(struct umbra_call){ .op = UMAD_OP_IOCTL, CALL_IN(cmd), CALL_OUT(cmd) });
	if (err)
		return err;
	if (len && (_IOC_DIR(request) & _IOC_READ))
		memcpy(arg, &cmd.arg, len);
	return cmd.error ? umbra_refuse((int)cmd.error, "%s: a flag is unknown", what) : 0;
}

/*
 * A MAD that does not fit stays. Of a long one the caller gets the beginning, whose header says how
 * much room to bring. The first receive is the wait, which honours O_NONBLOCK and can be cancelled.
 */
int umad_read(int fd, void *buf, size_t len, size_t *got)
{
	const size_t header = sizeof(struct ib_user_mad_hdr_old);
	ssize_t size;

	if (len < header)
		return EINVAL;
	do {
		size = REAL(recv)(fd, buf, len, MSG_PEEK | MSG_TRUNC);
		if (size > 0 && (size_t)size > len)
			return len < header + MAD_SIZE || (size_t)size <= ONE_MAD ? EINVAL : ENOSPC;
		if (size <= 0)
			return size ? errno : EIO;
		size = syscall(SYS_recvfrom, fd, buf, len, MSG_DONTWAIT | MSG_TRUNC, NULL, NULL);
		/* Another thread may have taken that MAD, and left none or a longer one. */
	} while (size <= 0 || (size_t)size > len);
	*got = size;
	return 0;
}
