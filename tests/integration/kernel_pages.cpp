#include "tests/integration/kernel_pages.hpp"

#include <sys/mman.h>

#include "common/files.hpp"
#include "common/page_sizes.hpp"

namespace pinmem::test {
namespace {

constexpr int kMadviseCollapse = 25;

// The file shows surplus pages too, but takes a count without them.
int64_t persistent_pages(uint64_t page_size) {
    return hugepage_count("nr_hugepages", page_size) -
           hugepage_count("surplus_hugepages", page_size);
}

Status change_pages(int64_t change, uint64_t page_size) {
    return write_file(hugepage_file("nr_hugepages", page_size),
                      concat(persistent_pages(page_size) + change));
}

}  // namespace

AddedPages::AddedPages(int64_t count, uint64_t page_size) : page_size_(page_size) {
    const int64_t before = persistent_pages(page_size);
    must(change_pages(count, page_size));
    count_ = persistent_pages(page_size) - before;
}

AddedPages::~AddedPages() {
    if (const Status status = change_pages(-count_, page_size_); !status) {
        report_failure(status.error().message);
    }
}

SparePages::SparePages() {
    if (const int64_t pages = count(); pages > 0) {
        reservation_.emplace(-1, pages * kHugePage, PROT_READ, kAnonymousHugePages);
    }
}

int64_t SparePages::count() {
    if (!exists(hugepage_file("free_hugepages"))) return 0;
    return hugepage_count("free_hugepages") - hugepage_count("resv_hugepages");
}

bool can_collapse() {
    if (transparent_hugepage_size() != kHugePage) return false;
    RawSlice slice{.grant = {.bytes = kHugePage, .alignment = kHugePage, .extents = {{kHugePage}}}};
    slice.fds.emplace_back(::memfd_create("probe", MFD_CLOEXEC));
    must_call(::ftruncate(slice.fds[0].get(), kHugePage), "ftruncate");
    const Mapping mapping(slice);
    mapping.bytes()[0] = 1;
    return ::madvise(mapping.bytes().data(), kHugePage, kMadviseCollapse) == 0;
}

}  // namespace pinmem::test
