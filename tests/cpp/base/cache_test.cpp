#include "base/cache.h"

#include <gmock/gmock.h>

#include <thread>

#include "base/files.h"

#ifndef _WIN32
#include <sys/resource.h>
#include <unistd.h>

#include <csignal>
#endif

namespace tensorweld {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

CacheKey key(int number) { return CacheKey().add(std::to_string(number)); }

class Caching : public testing::Test {
 protected:
  static constexpr int64_t kLimit = 1000;

  void SetUp() override { fs::remove_all(root); }
  void TearDown() override { fs::remove_all(root); }

  const fs::path root = fs::path(testing::TempDir()) /
                        (std::string("tensorweld ") + testing::UnitTest::GetInstance()->current_test_info()->name());
  const Cache cache{root, kLimit};
};

TEST(CacheKey, DependsOnEachPartAndItsPlace) {
  const auto of = [](const char* a, const char* b) { return CacheKey().add(a).add(b).hex(); };
  EXPECT_EQ(of("a", "b"), of("a", "b"));
  EXPECT_THAT((std::array{of("x", "b"), of("a", "x"), of("b", "a"), of("ab", ""), of("", "ab")}),
              testing::Not(testing::Contains(of("a", "b"))));
}

TEST_F(Caching, KeepsKindsAndKeysApart) {
  cache.store_text("kernels", key(1), "one");
  cache.store_text("choices", key(1), "");
  EXPECT_EQ(cache.find_text("kernels", key(1)), "one");
  EXPECT_EQ(cache.find_text("choices", key(1)), "");
  EXPECT_EQ(cache.find_text("kernels", key(2)), std::nullopt);
  EXPECT_EQ(cache.problem(), "");
  EXPECT_EQ(cache.entries().size(), 2);
}

TEST_F(Caching, ForgetsWhatIsDamagedOrRenamed) {
  for (const int length : {0, 50, 200}) {
    cache.store_text("kernels", key(1), std::string(100, 'x'));
    fs::resize_file(cache.entries().at(0).file, length);
    EXPECT_EQ(cache.find("kernels", key(1)), std::nullopt);
  }
  cache.store_text("kernels", key(1), "whole");
  EXPECT_EQ(cache.find_text("kernels", key(1)), "whole");
  fs::rename(cache.entries().at(0).file, cache.folder() / "kernels" / key(2).hex());
  EXPECT_EQ(cache.find("kernels", key(2)), std::nullopt);
}

TEST_F(Caching, DropsTheLeastRecentlyUsed) {
  const std::string third(kLimit / 3 - 20, 'x');
  for (int i = 0; i < 3; ++i) {
    cache.store_text("kernels", key(i), third);
    fs::last_write_time(cache.folder() / "kernels" / key(i).hex(),
                        fs::file_time_type::clock::now() - std::chrono::hours(3 - i));
  }
  ASSERT_TRUE(cache.find("kernels", key(0)));
  cache.store_text("kernels", key(3), third);
  cache.store_text("kernels", key(4), std::string(kLimit, 'x'));
  for (int i = 0; i < 5; ++i) EXPECT_EQ(cache.find("kernels", key(i)).has_value(), i != 1 && i != 4) << i;
}

TEST_F(Caching, ClearsOnlyItsOwnEntries) {
  write_file_atomically(root / "notes" / "keep.txt", {});
  cache.store_text("kernels", key(1), "one");
  cache.clear();
  EXPECT_EQ(cache.entries().size(), 0);
  EXPECT_TRUE(fs::exists(root / "notes" / "keep.txt"));
}

TEST_F(Caching, GivesWholeEntriesWhileOthersWriteTrimAndClear) {
  std::vector<std::jthread> users;
  for (int user = 0; user < 4; ++user) {
    users.emplace_back([&, user] {
      const Cache own(root, kLimit);
      for (int i = 0; i < 100; ++i) {
        const int number = (i + user) % 7;
        const std::string text(300, static_cast<char>('a' + number));
        EXPECT_EQ(own.find_text("kernels", key(number)).value_or(text), text);
        own.store_text("kernels", key(number), text);
        if (i % 40 == 0) own.clear();
      }
    });
  }
}

TEST_F(Caching, CostsOnlyTimeWhereItCannotWrite) {
  write_file_atomically(root, {});
  for (const Cache& useless : {cache, Cache(std::nullopt, kLimit)}) {
    useless.store_text("kernels", key(1), "one");
    EXPECT_EQ(useless.find("kernels", key(1)), std::nullopt);
    EXPECT_THAT(useless.problem(), HasSubstr("TENSORWELD_CACHE_DIR"));
  }
}

#ifndef _WIN32

TEST_F(Caching, LeavesNothingBehindOnAFullDisk) {
  const auto store_with_little_room = [&] {
    const rlimit room{200, 200};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &room);
    cache.store_text("kernels", key(1), std::string(500, 'x'));
    std::_Exit(0);
  };
  EXPECT_EXIT(store_with_little_room(), testing::ExitedWithCode(0), "");
  EXPECT_EQ(cache.entries().size(), 0);
}

TEST_F(Caching, IsClosedToOthers) {
  fs::create_directories(cache.folder());
  fs::permissions(cache.folder(), fs::perms::all);
  cache.store_text("kernels", key(1), "one");
  EXPECT_EQ(fs::status(cache.folder()).permissions(), fs::perms::owner_all);
}

TEST_F(Caching, KeepsTwoUsersOfOneFolderApart) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can act as a second user";
  constexpr uid_t kOther = 12345;
  cache.store_text("kernels", key(1), "first");
  fs::permissions(root, fs::perms::all | fs::perms::sticky_bit);

  ASSERT_EQ(seteuid(kOther), 0);
  const Cache other(root, kLimit);
  EXPECT_EQ(other.find("kernels", key(1)), std::nullopt);
  other.store_text("kernels", key(1), "second");
  EXPECT_EQ(other.find_text("kernels", key(1)), "second");
  other.clear();
  ASSERT_EQ(seteuid(0), 0);
  EXPECT_EQ(cache.find_text("kernels", key(1)), "first");

  ASSERT_EQ(chown(cache.entries().at(0).file.c_str(), kOther, kOther), 0);
  EXPECT_EQ(cache.find("kernels", key(1)), std::nullopt);
  ASSERT_EQ(chown(cache.folder().c_str(), kOther, kOther), 0);
  EXPECT_THAT(cache.problem(), HasSubstr("only this user"));
}

#endif

}  // namespace
}  // namespace tensorweld
