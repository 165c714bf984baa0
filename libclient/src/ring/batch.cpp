#include "libclient/src/ring/batch.hpp"

#include <algorithm>

#include "libclient/src/checks.hpp"

using namespace pinmem;
using namespace pinmem::heap;

int pinmem_batch::acquire(SliceSource& source, size_t alignment) {
    // Even a field that is always empty has an address of its own.
    const auto room = [](const Field& field) { return std::max<size_t>(field.capacity, 1); };
    uint64_t total = 0;
    for (const Field& field : fields) {
        if (const int code = check_size(field.capacity)) return code;
        total = round_up(total, alignment) + room(field);
        if (const int code = check_size(total)) return code;
    }
    slice.reset();
    if (const int code = source.acquire_or_reclaim(total, slice)) return code;

    uintptr_t next = slice->base();
    for (Field& field : fields) {
        const uintptr_t start = slice->place(next, room(field), alignment);
        if (start == 0) return refuse_across_seams(field.capacity);
        field.data = reinterpret_cast<void*>(start);
        next = start + room(field);
    }
    return 0;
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

namespace {

int check_filling(const char* function, const pinmem_batch* batch, size_t field = 0) {
    if (batch == nullptr) return refuse_null(function);
    if (batch->state != pinmem_batch::State::kFilling) {
        return refuse(EINVAL, function, " needs a batch that is begun and not yet committed");
    }
    if (batch->slice->inherited()) {
        return refuse(EPERM, function, ": the batch was inherited through fork");
    }
    if (field >= batch->fields.size()) {
        return refuse(EINVAL, "there is no field ", field, " in a ring with ", batch->fields.size(),
                      " fields");
    }
    return 0;
}

const pinmem_batch::Field* present_field(const pinmem_batch* batch, size_t field) {
    if (batch == nullptr || field >= batch->fields.size()) return nullptr;
    return batch->fields[field].present ? &batch->fields[field] : nullptr;
}

}  // namespace

void* pinmem_batch_set_field(pinmem_batch* batch, size_t field, size_t bytes) {
    return guard_pointer([&](void*& data) {
        if (const int code = check_filling("pinmem_batch_set_field", batch, field)) return code;
        pinmem_batch::Field& target = batch->fields[field];
        if (bytes > target.capacity) {
            return refuse(EMSGSIZE, "field ", field, " holds at most ", target.capacity,
                          " bytes, not ", bytes, " (create the ring with a larger field)");
        }
        target.present = true;
        target.size = bytes;
        data = target.data;
        return 0;
    });
}

int pinmem_batch_clear_field(pinmem_batch* batch, size_t field) {
    return guarded([&] {
        if (const int code = check_filling("pinmem_batch_clear_field", batch, field)) return code;
        batch->fields[field].present = false;
        return 0;
    });
}

int pinmem_batch_set_rows(pinmem_batch* batch, uint64_t rows) {
    return guarded([&] {
        if (const int code = check_filling("pinmem_batch_set_rows", batch)) return code;
        batch->rows = rows;
        return 0;
    });
}

void* pinmem_batch_field_data(const pinmem_batch* batch, size_t field) {
    const pinmem_batch::Field* found = present_field(batch, field);
    return found != nullptr ? found->data : nullptr;
}

size_t pinmem_batch_field_size(const pinmem_batch* batch, size_t field) {
    const pinmem_batch::Field* found = present_field(batch, field);
    return found != nullptr ? found->size : 0;
}

uint64_t pinmem_batch_rows(const pinmem_batch* batch) {
    return batch != nullptr ? batch->rows : 0;
}

uint64_t pinmem_batch_sequence(const pinmem_batch* batch) {
    return batch != nullptr ? batch->sequence : 0;
}

const pinmem_slice* pinmem_batch_slice(const pinmem_batch* batch) {
    return batch != nullptr && batch->slice != nullptr ? batch->slice->get() : nullptr;
}
