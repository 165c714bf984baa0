// The whole harness, with GoogleTest and the skips for what a machine may lack.
#pragma once

#include <gtest/gtest.h>

#include "tests/support/daemon.hpp"

#define SKIP_UNLESS(condition, reason) \
    if (!(condition)) GTEST_SKIP() << (reason)

#define SKIP_UNLESS_ROOT() SKIP_UNLESS(::pinmem::test::is_root(), "needs root")
#define SKIP_UNLESS_ADMIN() SKIP_UNLESS(::pinmem::test::is_admin(), "needs root with CAP_SYS_ADMIN")
#define SKIP_UNLESS_HUGEPAGES() \
    SKIP_UNLESS(::pinmem::test::can_grow_hugepages(), "may not grow the kernel's hugepage pool")
#define SKIP_UNLESS_IO_URING() SKIP_UNLESS(::pinmem::test::has_io_uring(), "io_uring is forbidden")

#define EXPECT_CONTAINS(text, part) EXPECT_PRED2(::pinmem::test::contains, text, part)
#define EXPECT_EVENTUALLY(condition) \
    EXPECT_TRUE(::pinmem::test::wait_until([&] { return static_cast<bool>(condition); }))
#define ASSERT_EVENTUALLY(condition) \
    ASSERT_TRUE(::pinmem::test::wait_until([&] { return static_cast<bool>(condition); }))
