/* SPDX-License-Identifier: MIT */
/* What the requester does for a UD message: its header, and finding who gets it. */
#ifndef UMBRA_DEVICE_DATAGRAM_H
#define UMBRA_DEVICE_DATAGRAM_H

#include "device/request.h"

/*
 * Delivers @msg to its next receiver, of which a multicast has several. Sets @finished after the
 * last. A receiver that does not take it is no failure.
 */
enum outcome datagram_send(struct step *step, struct request_msg *msg, bool *finished);

#endif
