// The entry point of <pinmem/file.h>.
#include <fcntl.h>

#include "common/size.hpp"
#include "libclient/src/capi/boundary.hpp"
#include "libclient/src/slice/file_reader.hpp"
#include "libclient/src/slice/slice.hpp"

using namespace pinmem;
using namespace pinmem::capi;

namespace {

Status check_file_range(const pinmem_file_range& range) {
    if (range.reserved != 0) return fail(EINVAL, "reserved must be 0");
    if (range.size == 0) return {};
    const int flags = ::fcntl(range.fd, F_GETFL);
    if (flags < 0 || (flags & O_PATH) != 0 || (flags & O_ACCMODE) == O_WRONLY) {
        return fail(EINVAL, "fd ", range.fd, " is not open for reading");
    }
    if ((flags & O_DIRECT) != 0) {
        return fail(EINVAL, "fd ", range.fd,
                    " has O_DIRECT (open it without; the library chooses)");
    }
    if (range.size > excess_over(INT64_MAX, range.offset)) {
        return fail(EINVAL, "no file has ", range.size, " bytes at offset ", range.offset);
    }
    if (range.data == nullptr) return fail(EINVAL, "data is NULL");
    const pinmem_slice* slice = client::find_slice(range.data);
    if (slice == nullptr) return {};
    if (!slice->has(PINMEM_SLICE_WRITABLE)) {
        return fail(EINVAL, "the slice is read-only (open it with PINMEM_WRITABLE)");
    }
    const size_t room = slice->data() + slice->mapping.size() - static_cast<std::byte*>(range.data);
    if (range.size > room) {
        return fail(EINVAL, "it has ", range.size, " bytes, and its slice ends after ", room);
    }
    return {};
}

}  // namespace

int pinmem_read_files(const pinmem_file_range* ranges, size_t count,
                      const pinmem_read_options* options) {
    return guard([&]() -> Status {
        if (ranges == nullptr && count > 0) return null_argument("pinmem_read_files");
        const auto checked = read_options(options, [](const pinmem_read_options& read) {
            return check_flags("pinmem_read_files", read.flags, PINMEM_READ_BUFFERED);
        });
        if (!checked) return checked.error();
        for (size_t index = 0; index < count; ++index) {
            const Status status = check_file_range(ranges[index]);
            if (!status) return fail(EINVAL, "range ", index, ": ", status.error().message);
        }
        return client::read_files({ranges, count}, *checked);
    });
}
