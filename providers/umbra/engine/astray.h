/* SPDX-License-Identifier: MIT */
/* Requests that find no QP, which is seldom the fault of the QP's number. */
#ifndef UMBRA_ENGINE_ASTRAY_H
#define UMBRA_ENGINE_ASTRAY_H

#include "engine/request.h"

/* For a request whose GID or QP is not in this fabric. It acts as step_wait() does. */
enum outcome request_astray(struct step *step, const struct request_msg *msg) __attribute__((cold));

#endif
