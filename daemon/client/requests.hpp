// From what a client sent to what the books take. Everything a client says is checked here.
#pragma once

#include "daemon/core/lease.hpp"
#include "protocol/messages.hpp"

namespace pinmem::client {

// `request` comes with its caller, owner and time of arrival, and these add the rest.
Status read_request(const protocol::Acquire& message, core::Request& request);
Status read_request(const protocol::Open& message, core::Request& request);
Status read_request(const protocol::Charge& message, core::Request& request);

// The uid that a message's `owner` field means.
uint32_t name_owner(uint32_t field, const core::Owner& caller);

}  // namespace pinmem::client
