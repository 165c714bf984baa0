#include "libclient/src/slice/assembly.hpp"

#include "common/size.hpp"

namespace pinmem::client {
namespace {

constexpr uint64_t kLargestPage = 16 * kGiB;

// std::has_single_bit would be a call into libgcc.
bool is_page_size(uint64_t bytes) {
    return (bytes & (bytes - 1)) == 0 && bytes >= system_page_size() && bytes <= kLargestPage;
}

}  // namespace

Status Assembly::accept(const protocol::Frame& frame) {
    batch_first_ = grant_.extents.size();
    batch_offset_ = announced_bytes_;
    if (started()) {
        const auto batch = protocol::decode<protocol::Batch>(frame);
        if (!batch) return batch.error();
        grant_.extents.insert(grant_.extents.end(), batch->extents.begin(), batch->extents.end());
    } else {
        auto grant = protocol::decode<protocol::Grant>(frame);
        if (!grant) return grant.error();
        grant_ = std::move(*grant);
        if (Status status = check_grant(); !status) return status;
    }
    const size_t count = grant_.extents.size() - batch_first_;
    if (count != frame.fd_count || (count == 0 && !complete())) {
        return fail(EPROTO, "a batch of ", count, " extents came with ", frame.fd_count, " fds");
    }
    return check_batch();
}

Status Assembly::check_grant() const {
    if (grant_.lease == 0) return fail(EPROTO, "a grant has no lease id");
    if (grant_.bytes < least_bytes_ || grant_.bytes < grant_.requested_bytes ||
        grant_.bytes > SIZE_MAX / 2) {
        return fail(EPROTO, "a grant of ", grant_.bytes, " bytes does not fit its request");
    }
    if (grant_.metadata.size() > protocol::kMaxMetadataBytes) {
        return fail(EPROTO, "a grant has ", grant_.metadata.size(), " bytes of metadata");
    }
    if (grant_.bytes > 0 && (!is_page_size(grant_.page_size) || !is_page_size(grant_.alignment))) {
        return fail(EPROTO, "a grant has pages of ", grant_.page_size, " bytes, aligned to ",
                    grant_.alignment);
    }
    return {};
}

Status Assembly::check_batch() {
    for (const auto& extent : std::span(grant_.extents).subspan(batch_first_)) {
        if (extent.bytes == 0 || extent.bytes > grant_.bytes - announced_bytes_ ||
            extent.bytes % grant_.page_size != 0) {
            return fail(EPROTO, "an extent of ", extent.bytes, " bytes does not fit its slice");
        }
        announced_bytes_ += extent.bytes;
    }
    if (grant_.extents.size() > grant_.extent_count ||
        complete() != (announced_bytes_ == grant_.bytes)) {
        return fail(EPROTO, "the extents of a grant do not add up to its ", grant_.bytes, " bytes");
    }
    return {};
}

void Assembly::map(const ForkGate& gate, const protocol::Packet& packet) {
    if (!status_ || grant_.bytes == 0) return;
    if (packet.lost_fds) {
        status_ = fail(EMFILE, "the process had room for ", packet.fds.size(), " of the ",
                       grant_.extents.size() - batch_first_,
                       " file descriptors that a slice needs for a moment (raise ulimit -n)");
        return;
    }
    status_ = mapped_lease_ == 0 ? map_batch(gate, packet.fds) : remap_batch(packet.fds);
}

Status Assembly::remap_batch(const std::vector<Fd>& fds) {
    if (grant_.lease != mapped_lease_ || grant_.bytes != mapping_.size()) {
        return fail(ESTALE, "its name is another slice's now");
    }
    uint64_t offset = batch_offset_;
    for (size_t i = 0; i < fds.size(); ++i) {
        const uint64_t bytes = grant_.extents[batch_first_ + i].bytes;
        if (Status status = mapping_.replace_part(fds[i].get(), offset, bytes); !status)
            return status;
        offset += bytes;
    }
    return {};
}

Status Assembly::map_batch(const ForkGate& gate, const std::vector<Fd>& fds) {
    const bool writable = (grant_.flags & protocol::kIsWritable) != 0;
    const bool hugetlb = grant_.backing == Backing::kHugetlb;
    if (hugetlb && grant_.extent_count == 1 && grant_.alignment <= grant_.page_size) {
        return mapping_.map_whole(gate, fds.front().get(), grant_.bytes, writable);
    }
    if (batch_first_ == 0) {
        if (Status status = mapping_.reserve(gate, grant_.bytes, grant_.alignment); !status) {
            return status;
        }
        // The slack costs only address space. Keeping it saves the fast path two calls.
        if (!hugetlb) mapping_.trim_reservation();
    }
    uint64_t offset = batch_offset_;
    for (size_t i = 0; i < fds.size(); ++i) {
        const uint64_t bytes = grant_.extents[batch_first_ + i].bytes;
        const bool spans = hugetlb && grant_.page_size < kPageTableSpan &&
                           (grant_.alignment | offset | bytes) % kPageTableSpan == 0;
        Status status = spans ? mapping_.map_spans(fds[i].get(), offset, bytes, writable)
                              : mapping_.map_part(fds[i].get(), offset, bytes, writable);
        if (!status) return status;
        offset += bytes;
    }
    // The kernel leaves shared hugetlb out of core dumps by itself.
    if (!hugetlb && complete()) mapping_.keep_from_core_dumps();
    return {};
}

void Assembly::reset() {
    if (mapped_lease_ == 0) mapping_.reset();
    grant_ = {};
    announced_bytes_ = 0;
    status_ = {};
}

}  // namespace pinmem::client
