#include "libclient/src/alloc/ring/batch.hpp"

#include <algorithm>

#include "libclient/src/alloc/limits.hpp"

using namespace pinmem;
using namespace pinmem::heap;

Status pinmem_batch::acquire(SliceSource& source, size_t alignment,
                             const client::Deadline& deadline) {
    // Even a field that is always empty has an address of its own.
    const auto room = [](const Field& field) { return std::max<size_t>(field.capacity, 1); };
    uint64_t total = 0;
    for (const Field& field : fields) {
        if (Status status = check_size(field.capacity); !status) return status;
        total = round_up(total, alignment) + room(field);
        if (Status status = check_size(total); !status) return status;
    }
    slice.reset();
    auto acquired = source.acquire_or_reclaim(total, deadline);
    if (!acquired) return acquired.error();
    slice = std::move(*acquired);

    uintptr_t next = slice->base();
    for (Field& field : fields) {
        const uintptr_t start = slice->place(next, room(field), alignment);
        if (start == 0) return refuse_across_seams(field.capacity);
        field.data = reinterpret_cast<void*>(start);
        next = start + room(field);
    }
    return {};
}

void pinmem_batch::start_round(uint64_t number) {
    for (Field& field : fields) {
        field.present = false;
        field.size = 0;
    }
    rows = 0;
    sequence = number;
    state = State::kFilling;
}
