#include "data/image/decoder_pool.hpp"

#include <gtest/gtest.h>

#include <atomic>

namespace lockstep {
namespace {

// Under --backup-ranks, a dropped sample is requested and never taken.
TEST(DecoderPool, DropsARowThatIsNeverTaken) {
  std::atomic<int> decodings = 0;
  DecoderPool pool([&](RowId id) { return DecoderPool::Bytes{static_cast<std::uint8_t>(id == 0 ? ++decodings : 0)}; },
                   0);
  const auto decoding_taken_after = [&](int rounds) {
    const int before = decodings;
    pool.request(std::array<RowId, 1>{0});
    while (decodings == before) std::this_thread::yield();
    for (int round = 0; round < rounds; ++round) pool.forget_old_requests();
    return pool.take(0)->front() - before;
  };
  EXPECT_EQ(decoding_taken_after(1), 1);
  EXPECT_EQ(decoding_taken_after(2), 2);
}

}  // namespace
}  // namespace lockstep
