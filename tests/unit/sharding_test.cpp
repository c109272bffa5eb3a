#include <gtest/gtest.h>

#include <map>
#include <random>

#include "comm/shm/routes.hpp"
#include "core/memory.hpp"
#include "exchange/buckets.hpp"

namespace lockstep {
namespace {

constexpr unsigned kSeeds = 200;

/// Ranks fall on hosts in any order and number.
Layout random_layout(unsigned seed) {
  std::mt19937 random(seed);
  Layout layout;
  const int ranks = 1 + static_cast<int>(random() % 24);
  const std::size_t max_hosts = 1 + random() % 6;
  for (int rank = 0; rank < ranks; ++rank) {
    const std::size_t host = std::min<std::size_t>(random() % max_hosts, layout.hosts.size());
    if (host == layout.hosts.size()) layout.hosts.emplace_back();
    layout.hosts[host].ranks.push_back(rank);
    layout.host_of_rank.push_back(static_cast<int>(host));
  }
  return layout;
}

std::vector<Routes> routes_of_all(const Layout& layout) {
  std::vector<Routes> all;
  for (int rank = 0; rank < std::ssize(layout.host_of_rank); ++rank) all.emplace_back(layout, rank);
  return all;
}

TEST(Routes, TheRanksPartsCoverABufferOnce) {
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    const std::vector<Routes> all = routes_of_all(random_layout(seed));
    for (const std::size_t bytes : {0, 1, 64, 65, 4099, 2 << 20}) {
      std::map<std::size_t, Range> parts;
      for (const Routes& routes : all) parts[routes.own_part()] = routes.bytes_of(routes.own_part(), bytes);
      ASSERT_EQ(parts.size(), all.size()) << seed;
      std::size_t covered = 0;
      for (const auto& [number, part] : parts) {
        ASSERT_EQ(part.begin, covered) << seed;
        ASSERT_TRUE(part.empty() || part.begin % kCacheLineBytes == 0) << seed;
        ASSERT_LE(part.size(), parts[0].size()) << "the inbox is sized by the first part; seed " << seed;
        covered = part.end;
      }
      ASSERT_EQ(covered, bytes) << seed;
    }
  }
}

TEST(Routes, APartHasOneAgentOnEachOtherHostWhoKnowsIt) {
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    const Layout layout = random_layout(seed);
    const std::vector<Routes> all = routes_of_all(layout);
    std::multimap<std::pair<int, int>, std::size_t> by_owners;
    std::multimap<std::pair<int, int>, std::size_t> by_agents;
    for (int rank = 0; rank < std::ssize(all); ++rank) {
      std::vector<int> other_hosts;
      for (int host = 0; host < std::ssize(layout.hosts); ++host) {
        if (host != layout.host_of_rank[rank]) other_hosts.push_back(host);
      }
      std::vector<int> agents_hosts;
      for (const int agent : all[rank].agents()) {
        agents_hosts.push_back(layout.host_of_rank[agent]);
        by_owners.insert({{rank, agent}, all[rank].own_part()});
      }
      ASSERT_EQ(agents_hosts, other_hosts) << seed;
      for (const Routes::Client& client : all[rank].clients()) by_agents.insert({{client.rank, rank}, client.part});
    }
    ASSERT_EQ(by_agents, by_owners) << seed;
  }
}

/// A size of 0 is a layer without parameters.
std::vector<Range> buckets_of(const std::vector<std::size_t>& sizes, std::size_t minimum, std::size_t maximum) {
  std::vector<std::size_t> starts;
  std::size_t end = 0;
  for (const std::size_t size : sizes) {
    if (size > 0) starts.push_back(end);
    end += size;
  }
  return cut_into_buckets(starts, {0, end}, minimum, maximum);
}

TEST(Buckets, EndWithLayersAndJoinSmallOnesFromTheBack) {
  using Ranges = std::vector<Range>;
  EXPECT_EQ(buckets_of({64, 0, 64}, 64, 256), (Ranges{{0, 64}, {64, 128}}));
  EXPECT_EQ(buckets_of({16, 64, 0, 16}, 64, 256), (Ranges{{0, 16}, {16, 96}}));
  EXPECT_EQ(buckets_of({0, 16, 16}, 64, 256), (Ranges{{0, 32}}));
  EXPECT_EQ(buckets_of({288}, 64, 256), (Ranges{{0, 144}, {144, 288}}));
}

TEST(Buckets, CoverAnyModelWithinTheLimit) {
  constexpr std::size_t kLine = kCacheLineBytes / sizeof(float);
  for (unsigned seed = 0; seed < kSeeds; ++seed) {
    std::mt19937 random(seed);
    std::vector<std::size_t> sizes(1 + random() % 12);
    std::size_t total = 0;
    for (std::size_t& size : sizes) total += size = random() % 3 == 0 ? 0 : kLine * (1 + random() % 100);
    const std::size_t maximum = kLine * (1 + random() % 60);
    std::size_t covered = 0;
    for (const Range bucket : buckets_of(sizes, random() % 1000, maximum)) {
      ASSERT_EQ(bucket.begin, covered) << seed;
      ASSERT_TRUE(!bucket.empty() && bucket.size() <= maximum && bucket.size() % kLine == 0) << seed;
      covered = bucket.end;
    }
    ASSERT_EQ(covered, total) << seed;
  }
}

}  // namespace
}  // namespace lockstep
